#include "cpu/evaluator.hpp"

#include <bit>
#include <cstring>
#include <type_traits>

#include "core/element.hpp"

namespace treadle::detail::cpu {
namespace {

/// Shorter runs are gathered into one, which costs less than a kernel call each.
constexpr std::int64_t short_run = 12;

template <class Real>
constexpr DType dtype_of = std::is_same_v<Real, float> ? DType::f32 : DType::f64;

template <class Real>
const BlockKernels<Real>& kernels_of(const MapKernels& map) {
  if constexpr (std::is_same_v<Real, float>) {
    return map.narrow;
  } else {
    return map.wide;
  }
}

template <class Visit>
void with_size(int size, const Visit& visit) {
  switch (size) {
    case 1: return visit(std::integral_constant<int, 1>{});
    case 2: return visit(std::integral_constant<int, 2>{});
    case 4: return visit(std::integral_constant<int, 4>{});
    default: return visit(std::integral_constant<int, 8>{});
  }
}

/// Copies elements one at a time between a tensor and a packed array.
template <bool ToTensor>
void move_elements(std::byte* tensor, std::span<const Axis> axes, std::int64_t index,
                   std::byte* packed, std::int64_t count, int element_size) {
  with_size(element_size, [&](auto size) {
    const std::int64_t stride = axes[0].stride;
    Cursor(axes, index).for_each_run(count, [&](auto done, auto offset, auto length) {
      for (std::int64_t i = 0; i < length; ++i) {
        std::byte* there = tensor + (offset + i * stride) * size;
        std::byte* here = packed + (done + i) * size;
        std::memcpy(ToTensor ? there : here, ToTensor ? here : there, size);
      }
    });
  });
}

/// The same from a tensor, through a table.
void gather(const std::byte* tensor, std::span<const Axis> axes, const OffsetTable& table,
            std::int64_t index, std::byte* packed, std::int64_t count, int element_size) {
  with_size(element_size, [&](auto size) {
    Cursor outer(axes.subspan(table.inner), index / table.period);
    for (std::int64_t phase = index % table.period; count > 0; phase = 0) {
      const std::int64_t length = std::min(count, outer.run() * table.period - phase);
      const std::byte* from = tensor + outer.offset() * size;
      const std::int64_t* offsets = table.offsets.data() + phase;
      std::byte* to = packed;
      // A block's inputs mostly lie together, and the next ones' after them.
      for (std::int64_t i = 0; i < length * size; i += cache_line) {
        __builtin_prefetch(from + offsets[i / size] * size + prefetch_distance);
        __builtin_prefetch(to + i + prefetch_distance);
      }
      std::int64_t i = 0;
      if constexpr (size == 2 && std::endian::native == std::endian::little) {
        // Stores are what limits this loop, so four elements share one.
        const auto* elements = reinterpret_cast<const std::uint16_t*>(from);
        const auto at = [&](int j) { return std::uint64_t{elements[offsets[i + j]]} << 16 * j; };
#pragma GCC unroll 2
        for (; i + 4 <= length; i += 4) {
          const std::uint64_t four = at(0) | at(1) | at(2) | at(3);
          std::memcpy(to + i * size, &four, sizeof four);
        }
      }
#pragma GCC unroll 8
      for (; i < length; ++i) std::memcpy(to + i * size, from + offsets[i] * size, size);
      outer.advance(outer.run());
      packed += length * size;
      count -= length;
    }
  });
}

/// Whether neighbouring values each stand for a short run.
bool spreads(std::span<const Axis> axes) {
  return axes.size() > 1 && axes[0].stride == 0 && axes[0].size <= granule && axes[1].stride == 1 &&
         axes[1].size >= short_run;
}

/// Whether an operand is read faster through a table, even counting the time to make it.
bool wants_table(std::span<const Axis> axes, std::int64_t count) {
  const bool has_runs = axes[0].stride == 0 || axes[0].stride == 1;
  return axes.size() > 1 && axes[0].size < (has_runs ? short_run : 64) && count >= 8 * block_size &&
         !spreads(axes);
}

/// Whether a dense tensor meets neighbouring values, one for each of its planes.
bool has_planes(const Program& program) {
  const auto axes = program.axes_of(program.steps[1].operand);
  return program.is_dense(program.dst) && program.is_dense(program.steps[0].operand) &&
         axes.size() > 1 && axes[0].stride == 0 && axes[0].size >= Pointwise::Planes::least_size &&
         axes[1].stride == 1;
}

/// Whether a dense tensor meets the same row of values several times in turn.
bool has_row(const Program& program) {
  const auto axes = program.axes_of(program.steps[1].operand);
  return program.is_dense(program.dst) && program.is_dense(program.steps[0].operand) &&
         axes.size() > 1 && axes[0].stride == 1 && axes[0].size >= Pointwise::Row::least_size &&
         axes[0].size <= Pointwise::Row::most_size && axes[1].stride == 0 &&
         axes[0].size * axes[1].size >= block_size;
}

}  // namespace

OffsetTable::OffsetTable(std::span<const Axis> axes) {
  while (inner + 1 < axes.size() && axes[inner].size <= block_size / period) {
    period *= axes[inner++].size;
  }
  offsets.reserve(period + block_size);
  const std::int64_t count = std::min(period + block_size, period * axes[inner].size);
  Cursor(axes, 0).for_each_run(count, [&](auto, auto offset, auto length) {
    for (std::int64_t i = 0; i < length; ++i) offsets.push_back(offset + i * axes[0].stride);
  });
}

std::size_t bytes_moved(std::span<const Argument> tensors) {
  double bytes = 0;
  for (const Argument& tensor : tensors) bytes += static_cast<double>(tensor.desc.bytes());
  return static_cast<std::size_t>(std::min(bytes, 0x1p63));
}

template <class Real>
Evaluator<Real>::Evaluator(const CpuDevice& device, Program program, bool streaming)
    : map_(device.map),
      kernels_(kernels_of<Real>(device.map)),
      program_(std::move(program)),
      store_(kernels_.store(program_.dst.type, program_.conversion)),
      streaming_(streaming) {
  if constexpr (std::is_same_v<Real, float>) pointwise_ = {device.target, program_};
  has_planes_ = pointwise_.with_planes != nullptr && has_planes(program_);
  has_row_ = pointwise_.with_row != nullptr && has_row(program_);
  steps_.reserve(program_.steps.size());
  for (const Step& step : program_.steps) {
    StepKernels kernels{.apply = kernels_.apply(step)};
    if (step.has_operand()) kernels.load = kernels_.load(step.operand.type);
    const bool adds = step.action == Action::binary && step.binary == BinaryAlg::add;
    const bool subtracts = step.action == Action::binary && step.binary == BinaryAlg::sub;
    if (adds || subtracts || (step.action == Action::accumulate && step.beta == 0)) {
      kernels.accumulate = kernels_.accumulate(step.operand.type);
      kernels.factor = subtracts ? -1 : step.alpha;
    }
    if (step.has_operand() && wants_table(program_.axes_of(step.operand), program_.count)) {
      const bool same_axes = !steps_.empty() && steps_.back().table &&
                             (&step - 1)->operand.first_axis == step.operand.first_axis;
      kernels.table = same_axes ? steps_.back().table
                                : std::make_shared<OffsetTable>(program_.axes_of(step.operand));
    }
    steps_.push_back(kernels);
  }
  if (streaming_ && !steps_.empty() && program_.dst.type == dtype_of<Real> &&
      program_.conversion.is_default()) {
    last_streaming_ = kernels_.apply_streaming(program_.steps.back());
  }
}

template <class Real>
std::int64_t Evaluator<Real>::first_block(const Call& call, std::int64_t begin,
                                          std::int64_t end) const {
  if (end - begin > (streaming_ ? 2 * granule : block_size)) {
    const auto head =
        static_cast<std::int64_t>(bytes_to_line(contiguous(call, program_.dst, begin, 1)));
    if (head > 0) return head / size_of(program_.dst.type);
  }
  return std::min(block_size, end - begin);
}

template <class Real>
std::byte* Evaluator<Real>::contiguous(const Call& call, const Access& access, std::int64_t index,
                                       std::int64_t count) const {
  const auto axes = program_.axes_of(access);
  if (axes[0].stride != 1) return nullptr;
  if (axes.size() > 1) {
    const Cursor cursor(axes, index);
    if (cursor.run() < count) return nullptr;
    index = cursor.offset();
  }
  return call.locate(access) + index * size_of(access.type);
}

template <class Real>
Real* Evaluator<Real>::direct_target(const Call& call, std::int64_t index,
                                     std::int64_t count) const {
  if (program_.dst.type != dtype_of<Real> || streaming_ || count % granule != 0 ||
      !program_.conversion.is_default()) {
    return nullptr;
  }
  return reinterpret_cast<Real*>(contiguous(call, program_.dst, index, count));
}

template <class Real>
const Real* Evaluator<Real>::fetch(const Call& call, int step, std::int64_t index,
                                   std::int64_t count, Real* buffer) const {
  const Access& access = program_.steps[step].operand;
  const auto load = steps_[step].load;
  if (const std::byte* source = contiguous(call, access, index, count)) {
    if (access.type == dtype_of<Real> && count % granule == 0) {
      return reinterpret_cast<const Real*>(source);
    }
    load(source, buffer, count);
    return buffer;
  }

  const auto axes = program_.axes_of(access);
  const int size = size_of(access.type);
  std::byte* base = call.locate(access);
  if (spreads(axes)) {
    const std::int64_t run = axes[0].size;
    const std::int64_t runs = divide_up(index % run + count, run);
    BlockBuffer<Real> values;
    Cursor(axes.subspan(1), index / run)
        .for_each_run(runs, [&](auto done, auto offset, auto length) {
          load(base + offset * size, values.values + done, length);
        });
    kernels_.spread(values.values, run, index % run, buffer, count);
    return buffer;
  }

  // A row that is broadcast over the rows after it is read once, and then doubled.
  std::int64_t fresh = count;
  if (axes.size() > 1 && axes[1].stride == 0 && axes[0].size < count / 2) {
    const std::int64_t repeating = axes[0].size * axes[1].size;
    if (index % repeating + count <= repeating) fresh = axes[0].size;
  }

  if (axes[0].stride == 1 && axes[0].size >= short_run) {
    Cursor(axes, index).for_each_run(fresh, [&](auto done, auto offset, auto length) {
      load(base + offset * size, buffer + done, length);
    });
  } else if (axes[0].stride == 0 && axes[0].size >= short_run) {
    Cursor(axes, index).for_each_run(fresh, [&](auto done, auto offset, auto length) {
      kernels_.fill(read<Real>(base + offset * size, access.type), buffer + done, length);
    });
  } else {
    alignas(cache_line) std::byte packed[block_size * sizeof(Real)];
    const bool converts = access.type != dtype_of<Real>;
    std::byte* to = converts ? packed : reinterpret_cast<std::byte*>(buffer);
    if (const OffsetTable* table = steps_[step].table.get()) {
      gather(base, axes, *table, index, to, fresh, size);
    } else {
      move_elements<false>(base, axes, index, to, fresh, size);
    }
    if (converts) load(packed, buffer, fresh);
  }
  for (; fresh < count; fresh *= 2) {
    std::memcpy(buffer + fresh, buffer, std::min(fresh, count - fresh) * sizeof(Real));
  }
  return buffer;
}

template <class Real>
void Evaluator<Real>::store(const Call& call, const Real* x, std::int64_t index,
                            std::int64_t count) const {
  StoreMode mode{.conversion = program_.conversion};
  BlockBuffer<std::uint32_t> random;
  if (mode.conversion.rounding == Rounding::stochastic) {
    const Access& counter = program_.counter;
    const auto axes = program_.axes_of(counter);
    Cursor(axes, index).for_each_run(count, [&](auto done, auto offset, auto length) {
      map_.random(*call.get<const std::uint64_t>(counter.slot), counter.offset + offset,
                  axes[0].stride, random.values + done, length);
    });
    mode.random = random.values;
  }

  if (std::byte* target = contiguous(call, program_.dst, index, count)) {
    mode.streaming = streaming_ && bytes_to_line(target) == 0;
    return store_(x, target, count, mode);
  }
  alignas(cache_line) std::byte packed[block_size * sizeof(Real)];
  store_(x, packed, count, mode);
  const auto axes = program_.axes_of(program_.dst);
  const int size = size_of(program_.dst.type);
  std::byte* base = call.locate(program_.dst);
  if (axes[0].stride == 1 && axes[0].size >= short_run) {
    Cursor(axes, index).for_each_run(count, [&](auto done, auto offset, auto length) {
      std::memcpy(base + offset * size, packed + done * size, length * size);
    });
  } else {
    move_elements<true>(base, axes, index, packed, count, size);
  }
}

// What is fetched for each of many operands' next blocks would evict the others', since large
// tensors often share their cache sets. A long sum asks for a later operand's block instead.
template <class Real>
const void* Evaluator<Real>::ahead_of(const Call& call, int step, std::int64_t index,
                                      const std::byte* own) const {
  constexpr int lead = 4;
  const int step_count = static_cast<int>(steps_.size());
  const bool wraps = step + lead >= step_count;
  if (step_count > lead + 2) {
    const Step& later = program_.steps[step + lead - (wraps ? step_count : 0)];
    if (later.has_operand() && program_.is_dense(later.operand)) {
      return contiguous(call, later.operand, index + (wraps ? block_size : 0), 1);
    }
  }
  return own + prefetch_distance;
}

template <class Real>
bool Evaluator<Real>::needs_no_blocks() const {
  const auto is_plain = [&](const Step& step) {
    return !step.has_operand() ||
           (program_.is_dense(step.operand) && step.operand.type == program_.dst.type);
  };
  return has_planes_ || has_row_ ||
         (pointwise_.alike != nullptr && program_.is_dense(program_.dst) &&
          std::ranges::all_of(program_.steps, is_plain));
}

template <class Real>
void Evaluator<Real>::run_planes(const Call& call, std::int64_t index, std::int64_t count) const {
  const Access& y = program_.steps[1].operand;
  const auto axes = program_.axes_of(y);
  const std::int64_t size = axes[0].size;
  for (const std::int64_t end = index + count; index < end;) {
    const std::int64_t first = index / size;
    const std::int64_t planes = std::min(block_size, divide_up(end, size) - first);
    const std::int64_t stop = std::min(end, (first + planes) * size);
    BlockBuffer<float> buffer;
    Cursor(axes.subspan(1), first).for_each_run(planes, [&](auto done, auto offset, auto length) {
      map_.narrow.load(y.type)(call.locate(y) + offset * size_of(y.type), buffer.values + done,
                               length);
    });
    const Pointwise::Planes values{buffer.values, size, (first + 1) * size - index};
    pointwise_.with_planes(pointwise_, contiguous(call, program_.steps[0].operand, index, 1),
                           &values, contiguous(call, program_.dst, index, 1), stop - index,
                           streaming_);
    index = stop;
  }
}

template <class Real>
void Evaluator<Real>::run_rows(const Call& call, std::int64_t index, std::int64_t count) const {
  using Row = Pointwise::Row;
  const Access& y = program_.steps[1].operand;
  const auto axes = program_.axes_of(y);
  const std::int64_t size = axes[0].size;
  const std::int64_t stretch = size * axes[1].size;
  alignas(cache_line) float values[Row::most_size + granule];
  for (const std::int64_t end = index + count; index < end;) {
    const std::int64_t start = index / stretch * stretch;
    const std::int64_t stop = std::min(end, start + stretch);
    map_.narrow.load(y.type)(contiguous(call, y, start, size), values, size);
    std::copy_n(values, Row::least_size, values + size);
    const Row row{values, size, index % size};
    pointwise_.with_row(pointwise_, contiguous(call, program_.steps[0].operand, index, 1), &row,
                        contiguous(call, program_.dst, index, 1), stop - index, streaming_);
    index = stop;
  }
}

// `staged` has the second step's operand, unless it is null. False if the block needs the steps.
template <class Real>
bool Evaluator<Real>::run_pointwise(const Call& call, std::int64_t index, std::int64_t count,
                                    const Real* staged, Real* buffer) const {
  const void* x = contiguous(call, program_.steps[0].operand, index, count);
  void* dst = contiguous(call, program_.dst, index, count);
  if (x == nullptr || dst == nullptr) return false;
  const Step& second = program_.steps[1];
  const void* y = !second.has_operand() ? x
                  : second.operand.type == program_.dst.type && staged == nullptr
                      ? contiguous(call, second.operand, index, count)
                      : nullptr;
  const Pointwise::Kernel kernel = y != nullptr ? pointwise_.alike : pointwise_.with_floats;
  if (kernel == nullptr) return false;
  if (y == nullptr) y = staged != nullptr ? staged : fetch(call, 1, index, count, buffer);
  kernel(pointwise_, x, y, dst, count, streaming_);
  return true;
}

template <class Real>
void Evaluator<Real>::run(const Call& call, std::int64_t index, std::int64_t count, const Real* x,
                          int staged_step, const Real* staged) const {
  if (program_.conversion.keep_bits && x == nullptr && steps_[0].table && staged_step < 0) {
    const Access& src = program_.steps[0].operand;
    if (std::byte* to = contiguous(call, program_.dst, index, count)) {
      return gather(call.locate(src), program_.axes_of(src), *steps_[0].table, index, to, count,
                    size_of(src.type));
    }
  }

  if (has_planes_ && staged_step < 0) return run_planes(call, index, count);
  if (has_row_ && staged_step < 0) return run_rows(call, index, count);

  // A register points to its buffer, or straight into a tensor.
  BlockBuffer<Real> buffers[3];
  if (pointwise_.alike != nullptr && staged_step != 0 &&
      run_pointwise(call, index, count, staged_step == 1 ? staged : nullptr, buffers[0].values)) {
    return;
  }
  Real* x_buffer = buffers[0].values;
  Real* saved_buffer = buffers[1].values;
  const Real* saved = nullptr;
  Real* const target = direct_target(call, index, count);

  const int step_count = static_cast<int>(steps_.size());
  for (int i = 0; i < step_count; ++i) {
    const Step& step = program_.steps[i];
    const StepKernels& kernels = steps_[i];
    const auto operand = [&](Real* buffer) {
      return i == staged_step ? staged : fetch(call, i, index, count, buffer);
    };
    if (i + 1 == step_count && last_streaming_ != nullptr && count % granule == 0) {
      std::byte* to = contiguous(call, program_.dst, index, count);
      if (to != nullptr && bytes_to_line(to) == 0) {
        return last_streaming_(x, step.has_operand() ? operand(buffers[2].values) : x,
                               reinterpret_cast<Real*>(to), count, step.alpha, step.beta);
      }
    }
    if (step.action == Action::push) {
      saved = x;
      std::swap(x_buffer, saved_buffer);
    }
    Real* out = i + 1 == step_count && target != nullptr ? target : x_buffer;
    switch (step.action) {
      case Action::zero: kernels_.fill(0, out, count); break;
      case Action::load:
      case Action::push:
        x = operand(out == target && program_.is_dense(step.operand) ? out : x_buffer);
        if (step.alpha == 1) continue;
        kernels.apply(x, x, out, count, step.alpha, 0);
        break;
      case Action::select:
        out = saved_buffer;
        if (saved != out) std::memcpy(out, saved, count * sizeof(Real));
        kernels.apply(x, operand(buffers[2].values), out, count, 0, 0);
        break;
      case Action::binary_saved: kernels.apply(x, saved, out, count, 0, 0); break;
      case Action::eltwise: kernels.apply(x, x, out, count, step.alpha, step.beta); break;
      default:
        const bool whole = kernels.accumulate != nullptr && count % granule == 0;
        if (const std::byte* y = whole ? contiguous(call, step.operand, index, count) : nullptr) {
          kernels.accumulate(x, y, out, count, kernels.factor, ahead_of(call, i, index, y));
        } else {
          kernels.apply(x, operand(buffers[2].values), out, count, step.alpha, step.beta);
        }
    }
    x = out;
  }
  if (x != target) store(call, x, index, count);
}

template class Evaluator<float>;
template class Evaluator<double>;

}  // namespace treadle::detail::cpu
