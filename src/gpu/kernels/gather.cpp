// Reorders and shuffles along axes that are too short for a transpose's tiles, or not dense. Each
// element is read from its own address, and the cache puts the pieces of a line together.

#include <bit>

#include "gpu/kernels/reorder.hpp"

namespace treadle::detail::gpu {

struct GatherShape {
  SmallAxes src_axes;
  SmallAxes dst_axes;
  /// The flat indices are `count` / `length` stretches that read the same cache lines, so a thread
  /// takes the same places in each.
  int count;
  int length;
  /// As in `LastBlocks`.
  int block_mask;
  int filled;
  /// If the destination is not in aligned vectors, neighbouring threads take neighbouring elements.
  bool dst_in_vectors;
  bool src_in_vectors;
};

template <int SrcSize, int DstSize>
struct GatherKernel : ReorderArguments, GatherShape {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;
  static constexpr int per_thread = 16;
  static constexpr int per_group = per_thread * usual_threads;
  static constexpr int lanes = std::min(8, vector_bytes / std::max(SrcSize, DstSize));
  static constexpr int vectors = per_thread / lanes;

  template <int Size>
  using Elements = Raw<Size, per_thread>;
  template <int Size>
  using Vectors = Lanes<Raw<Size, lanes>, vectors>;

  /// A thread's flat indices, of which those under `end` exist.
  struct Indices {
    int first;
    int step;
    int end;

    TREADLE_DEVICE int vector(int i) const { return first + i * lanes * usual_threads; }
    TREADLE_DEVICE int element(int i) const { return vector(i / lanes) + i % lanes * step; }
  };

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    const int first =
        static_cast<int>(item.group()) * per_group + item.thread() * (dst_in_vectors ? lanes : 1);
#pragma unroll 1
    for (int start = 0; start < count; start += length) {
      const Indices at{start + first, dst_in_vectors ? 1 : usual_threads, start + length};
      const Elements<DstSize> raw = finish(src_in_vectors ? read_vectors(at) : read_elements(at));
      dst_in_vectors ? write_vectors(at, raw) : write_elements(at, raw);
    }
  }

  TREADLE_DEVICE Elements<SrcSize> read_vectors(Indices at) const {
    const auto offsets = src_axes.offsets<vectors>([&](int i) { return at.vector(i); });
    Vectors<SrcSize> raw{};
    unrolled<vectors>([&](int i) {
      if (at.vector(i) >= at.end) return;
      raw[i] = *reinterpret_cast<const Raw<SrcSize, lanes>*>(elements<SrcSize>(src) + offsets[i]);
    });
    return __builtin_bit_cast(Elements<SrcSize>, raw);
  }

  TREADLE_DEVICE Elements<SrcSize> read_elements(Indices at) const {
    const auto offsets = src_axes.offsets<per_thread>([&](int i) { return at.element(i); });
    Lanes<Unsigned<SrcSize>, per_thread> bits{};
    if (block_mask == 0 && at.element(per_thread - 1) < at.end) {
      unrolled<per_thread>([&](int i) { bits[i] = elements<SrcSize>(src)[offsets[i]]; });
    } else {
      unrolled<per_thread>([&](int i) {
        const bool exists = at.element(i) < at.end && (at.element(i) & block_mask) < filled;
        if (exists) bits[i] = elements<SrcSize>(src)[offsets[i]];
      });
    }
    Elements<SrcSize> raw{};
    unrolled<per_thread>([&](int i) { raw.set(i, bits[i]); });
    return raw;
  }

  TREADLE_DEVICE Elements<DstSize> finish(const Elements<SrcSize>& raw) const {
    if constexpr (SrcSize == DstSize) {
      if (conversion.keep_bits) return raw;
    }
    Lanes<float, per_thread> x = widen(raw, src_type);
    requantization.apply(x);
    return narrow<DstSize>(x, dst_type, false);
  }

  TREADLE_DEVICE void write_vectors(Indices at, const Elements<DstSize>& raw) const {
    const auto offsets = dst_axes.offsets<vectors>([&](int i) { return at.vector(i); });
    const auto all = __builtin_bit_cast(Vectors<DstSize>, raw);
    unrolled<vectors>([&](int i) {
      if (at.vector(i) >= at.end) return;
      *reinterpret_cast<Raw<DstSize, lanes>*>(elements<DstSize>(dst) + offsets[i]) = all[i];
    });
  }

  TREADLE_DEVICE void write_elements(Indices at, const Elements<DstSize>& raw) const {
    const auto index = [&](int i) { return at.first + i * usual_threads; };
    const auto offsets = dst_axes.offsets<per_thread>(index);
    unrolled<per_thread>([&](int i) {
      if (index(i) < at.end) elements<DstSize>(dst)[offsets[i]] = raw.get(i);
    });
  }

  template <int Size>
  static TREADLE_DEVICE Unsigned<Size>* elements(const std::byte* data) {
    return reinterpret_cast<Unsigned<Size>*>(const_cast<std::byte*>(data));
  }
};

namespace {

/// A number that the length of a vector must divide, for the tensor's runs to be whole vectors.
std::int64_t common_multiple(std::span<const Axis> axes) {
  std::int64_t all = axes[0].stride == 1 ? axes[0].size : 1;
  for (const Axis& axis : axes.subspan(1)) all |= axis.stride;
  return all;
}

/// If the source is contiguous along a short axis that is far out in the destination, makes that
/// the outermost of both, and returns its size. Otherwise a line would be read once for each row.
std::int64_t move_rows_out(const Transposition& turn, std::vector<Axis>& src,
                           std::vector<Axis>& dst) {
  if (turn.step != 0 || turn.rows > 16 || turn.columns * turn.middle < 2048) return 1;
  const auto moved = [&](const std::vector<Axis>& axes) {
    std::vector<Axis> result;
    if (const std::optional<Planes> planes = planes_of(axes, turn)) {
      result.push_back({turn.columns, axes[0].stride});
      for (const Axis& axis : planes->axes) {
        if (axis.stride == result.back().size * result.back().stride) {
          result.back().size *= axis.size;
        } else if (axis.size > 1) {
          result.push_back(axis);
        }
      }
      result.push_back({turn.rows, planes->row_stride});
    }
    return result;
  };
  const std::array both{moved(src), moved(dst)};
  const auto usable = [](const auto& axes) { return !axes.empty() && SmallAxes::holds(axes); };
  if (!std::ranges::all_of(both, usable)) return 1;
  src = both[0];
  dst = both[1];
  return turn.rows;
}

}  // namespace

std::unique_ptr<Routine> gather_routine(const Program& pass, int block_size, int filled) {
  ReorderPass reorder;
  if (!reorder.take(pass) || !pass.conversion.is_default()) return nullptr;
  if (!std::has_single_bit(static_cast<unsigned>(block_size))) return nullptr;
  std::vector<Axis> src(pass.axes_of(reorder.src).begin(), pass.axes_of(reorder.src).end());
  std::vector<Axis> dst(pass.axes_of(reorder.dst).begin(), pass.axes_of(reorder.dst).end());
  if (!SmallAxes::holds(src) || !SmallAxes::holds(dst)) return nullptr;
  const bool padded = filled < block_size;
  const std::int64_t rows = padded ? 1 : move_rows_out(find_transposition(pass), src, dst);

  const GatherShape shape{.src_axes = SmallAxes(src),
                          .dst_axes = SmallAxes(dst),
                          .count = static_cast<int>(pass.count),
                          .length = static_cast<int>(pass.count / rows),
                          .block_mask = block_size - 1,
                          .filled = filled,
                          .dst_in_vectors = false,
                          .src_in_vectors = false};
  const std::int64_t src_multiple = padded ? 1 : common_multiple(src);
  const std::int64_t dst_multiple = common_multiple(dst) | shape.length;
  return routine_of([=](const Call& call) {
    reorder.with_sizes([&](auto from, auto to) {
      using Kernel = GatherKernel<decltype(from)::value, decltype(to)::value>;
      const auto in_vectors = [](std::int64_t multiple, const void* data, int size) {
        return (multiple | lead_of(data, size, Kernel::lanes)) % Kernel::lanes == 0;
      };
      Kernel kernel{reorder.bind(call), shape};
      kernel.dst_in_vectors = in_vectors(dst_multiple, kernel.dst, decltype(to)::value);
      kernel.src_in_vectors =
          kernel.dst_in_vectors && in_vectors(src_multiple, kernel.src, decltype(from)::value);
      launch(call.queue, kernel, {.groups = (shape.length - 1) / Kernel::per_group + 1});
    });
  });
}

Answer plan_gather(const Planner&, const MapProblem& problem) {
  if (const char* obstacle = special_kernel_obstacle(problem)) return obstacle;
  if (const auto& last = problem.last_blocks; last && problem.passes.size() == 2) {
    if (auto whole = gather_routine(last->pass, last->size, last->filled))
      return {std::move(whole)};
  }
  std::unique_ptr<Routine> first = gather_routine(problem.passes[0]);
  if (!first) return "it is not a plain reorder of up to 4 axes and 2^31 elements";
  return with_other_passes(problem, std::move(first));
}

}  // namespace treadle::detail::gpu
