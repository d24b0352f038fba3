#include <cmath>
#include <cstring>

#include "core/element.hpp"
#include "cpu/lrn_kernels.hpp"
#include "cpu/window_tiles.hpp"
#include "math/window_element.hpp"

namespace treadle::detail::cpu {
namespace {

using window::Box;
using window::Fold;
using window::Tile;

/// One output at a time, in double.
class ExactLrn {
 public:
  ExactLrn(const LrnProblem& problem, const window::Shape& shape)
      : shape_(shape),
        response_(problem.response),
        src_(problem.access(problem.src)),
        diff_dst_(problem.access(problem.diff_dst)) {}

  double at(const Call& call, std::int64_t index) const {
    const auto reader = [&](const Access& tensor) {
      return [&](std::int64_t i) {
        return read<double>(call.locate(tensor) + i * size_of(tensor.type), tensor.type);
      };
    };
    return window::response_element<double>(
        shape_, response_, diff_dst_.slot >= 0, index, reader(src_), reader(diff_dst_),
        [](double factor, double x, double y) { return factor * std::pow(x, y); });
  }

  void write_at(const Call& call, const Access& dst, std::int64_t index) const {
    write(call.locate(dst) + index * size_of(dst.type), dst.type, at(call, index));
  }

 private:
  window::Shape shape_;
  window::Response response_;
  Access src_;
  Access diff_dst_;
};

class TiledLrn final : public Routine {
 public:
  /// `squares` sums them, and `outer` is the fold whose outputs are the result's.
  TiledLrn(const CpuDevice& device, const LrnProblem& problem, Program epilogue,
           const FoldPlan& squares, const FoldPlan& outer, const Tile& tile)
      : device_(device),
        kernels_(lrn_kernels(device.target)),
        squares_(squares),
        outer_(outer),
        walk_(device, outer, tile),
        exact_(problem, squares.shape),
        response_(problem.response),
        src_(problem.access(problem.src)),
        diff_dst_(problem.access(problem.diff_dst)),
        dst_(device, std::move(epilogue), squares.shape,
             device.should_stream(bytes_moved(problem.tensors))) {}

  void run(const Call& call) const override {
    walk_.run([&](std::int64_t begin, std::int64_t end) {
      diff_dst_.slot < 0 ? forward(call, begin, end) : backward(call, begin, end);
      dst_.finish();
    });
  }

 private:
  void write_exactly(const Call& call, const Box& box, const BoxPitches& pitches,
                     float* out) const {
    for_each_run(box, pitches, [&](int done, std::int64_t offset, int length) {
      for (int i = 0; i < length; ++i)
        out[done + i] = static_cast<float>(exact_.at(call, offset + i));
    });
    dst_.write(call, box, out);
  }

  void forward(const Call& call, std::int64_t begin, std::int64_t end) const {
    const BoxReader src = input_reader(device_, call, src_, squares_.shape);
    float* const direct =
        squares_.in_place && dst_.is_direct() ? dst_.corner(call, Box{}) : nullptr;
    TileMemory& memory = TileMemory::take();
    TileFolder squares(squares_, memory.tables[0]);
    auto& x = memory.buffers[0];
    auto& sums = memory.buffers[1];
    auto& out = memory.buffers[2];
    Box next = walk_.box(begin);
    for (std::int64_t tile = begin; tile < end; ++tile) {
      const Box box = std::exchange(next, walk_.after(next));
      squares.aim(box);
      if (tile + 1 < end) squares.expect(call, next, src, dst_);
      squares.run(squares.fetch(src, x.values), sums.values);
      if (kernels_.has_huge(sums.values, box.elements())) {
        write_exactly(call, box, src.pitches, out.values);
      } else if (direct != nullptr) {
        for_each_run(box, src.pitches, [&](int done, std::int64_t offset, int length) {
          kernels_.respond(response_, call.get<const float>(src_.slot) + offset, sums.values + done,
                           direct + offset, length);
        });
      } else {
        kernels_.respond(response_, src.read(box, x.values), sums.values, out.values,
                         box.elements());
        dst_.write(call, box, out.values);
      }
    }
  }

  // A gradient has a term from each window that holds its element, and those are worked out first.
  void backward(const Call& call, std::int64_t begin, std::int64_t end) const {
    const BoxReader src = input_reader(device_, call, src_, squares_.shape);
    const BoxReader diff_dst = input_reader(device_, call, diff_dst_, squares_.shape);
    TileMemory& memory = TileMemory::take();
    TileFolder squares(squares_, memory.tables[0]);
    TileFolder windows(outer_, memory.tables[1]);
    auto& [x, dy, sums, own, terms] = memory.buffers;
    Box next = walk_.box(begin);
    for (std::int64_t tile = begin; tile < end; ++tile) {
      const Box box = std::exchange(next, walk_.after(next));
      const Box& around = windows.aim(box);
      squares.aim(around);
      squares.run(squares.fetch(src, x.values), sums.values);
      if (kernels_.has_huge(sums.values, around.elements())) {
        write_exactly(call, box, src.pitches, sums.values);
        continue;
      }
      kernels_.response_terms(response_, src.read(around, x.values),
                              diff_dst.read(around, dy.values), sums.values, own.values,
                              terms.values, around.elements());
      windows.run(terms.values, sums.values);

      Box middle = box;
      BoxPitches pitches;
      for (int axis = 0; axis < window::dimensions; ++axis) {
        middle.start[axis] -= around.start[axis];
        pitches[axis] = around.pitch(axis);
      }
      const BoxReader own_terms(device_, own.values, DType::f32, pitches, std::ssize(own.values));
      kernels_.response_gradient(response_, src.read(box, x.values),
                                 own_terms.read(middle, dy.values), sums.values, box.elements());
      dst_.write(call, box, sums.values);
    }
  }

  const CpuDevice& device_;
  LrnKernels kernels_;
  FoldPlan squares_;
  FoldPlan outer_;
  TileWalk walk_;
  ExactLrn exact_;
  window::Response response_;
  Access src_;
  Access diff_dst_;
  BoxWriter dst_;
};

/// A forward pass across a few channels, in one loop.
class ShortLrn final : public Routine {
 public:
  ShortLrn(const CpuDevice& device, const LrnProblem& problem, const WindowLayout& layout)
      : device_(device),
        respond_(lrn_kernels(device.target).respond_across),
        exact_(problem, layout.shape),
        response_(problem.response),
        along_(layout.shape[window::width]),
        planes_(layout.shape[window::planes].outputs()),
        positions_(layout.shape[window::channels].outputs()),
        src_(problem.src),
        dst_(layout.epilogue.dst) {}

  void run(const Call& call) const override {
    const std::int64_t parts = divide_up(positions_, ResponseRun::longest);
    const std::int64_t length = positions_ == 1 ? 1 : round_up(divide_up(positions_, parts), 32);
    const std::int64_t runs = planes_ * parts;
    const std::int64_t task_runs = divide_up(1 << 15, length * along_.src_size);
    device_.threads.run(divide_up(runs, task_runs), [&](std::int64_t task) {
      const std::int64_t end = std::min(runs, (task + 1) * task_runs);
      if (positions_ == 1 && along_.src_size > ResponseRun::longest) {
        for (std::int64_t i = task * task_runs; i < end; ++i) run_long_pixel(call, i);
      } else if (positions_ == 1) {
        run_pixels(call, task * task_runs, end);
      } else {
        for (std::int64_t i = task * task_runs; i < end; ++i) {
          const std::int64_t first = i % parts * length;
          run_channels(call, i / parts * along_.src_size * positions_ + first,
                       std::min(length, positions_ - first));
        }
      }
    });
  }

 private:
  static constexpr float zeros[ResponseRun::longest] = {};

  /// Writes `count` outputs from `start` on. Their inputs are at `own`, and those of the channels
  /// from `low` to `high` further on lie `pitch` bytes apart.
  void respond(const Call& call, std::int64_t start, std::int64_t count, const std::byte* own,
               std::int64_t pitch, std::int64_t low, std::int64_t high, std::int64_t lead) const {
    const int size = size_of(dst_.type);
    ResponseRun run{.taps = {own, zeros, zeros, zeros, zeros},
                    .coming = call.get<std::byte>(src_) + (start + (along_.high + 1) * lead) * size,
                    .dst = call.locate(dst_) + start * size,
                    .dst_lead = lead,
                    .count = count};
    const void** tap = run.taps + 1;
    for (std::int64_t other = low; other <= high; ++other) {
      if (other != 0) *tap++ = own + other * pitch;
    }
    if (!respond_(dst_.type, response_, run)) return;
    for (std::int64_t i = start; i < start + count; ++i) exact_.write_at(call, dst_, i);
  }

  /// Channels are first. It walks through them with a short run of positions, so that a window's
  /// runs stay in the first-level cache.
  void run_channels(const Call& call, std::int64_t start, std::int64_t count) const {
    const int size = size_of(dst_.type);
    for (std::int64_t c = 0; c < along_.src_size; ++c, start += positions_) {
      respond(call, start, count, call.get<std::byte>(src_) + start * size, positions_ * size,
              std::max(along_.low, -c), std::min(along_.high, along_.src_size - 1 - c), positions_);
    }
  }

  /// Channels are last. A few pixels at a time are copied, with zeros between them.
  void run_pixels(const Call& call, std::int64_t pixel, std::int64_t end) const {
    const int size = size_of(dst_.type);
    const std::int64_t channels = along_.src_size;
    const std::int64_t pitch = round_up(channels * size, cache_line) + cache_line;
    alignas(cache_line) std::byte padded[4096] = {};
    const std::int64_t batch = (std::ssize(padded) - cache_line) / pitch;
    for (; pixel < end; pixel += batch) {
      const std::int64_t count = std::min(batch, end - pixel);
      for (std::int64_t i = 0; i < count; ++i) {
        std::memcpy(padded + cache_line + i * pitch,
                    call.get<std::byte>(src_) + (pixel + i) * channels * size, channels * size);
      }
      for (std::int64_t i = 0; i < count; ++i) {
        respond(call, (pixel + i) * channels, channels, padded + cache_line + i * pitch, size,
                along_.low, along_.high, batch * channels);
      }
    }
  }

  /// Channels are last, and many. Only the pixel's ends are copied, to put zeros beside them.
  void run_long_pixel(const Call& call, std::int64_t pixel) const {
    constexpr std::int64_t edge = 32;
    const int size = size_of(dst_.type);
    const std::int64_t channels = along_.src_size;
    const std::int64_t lead = prefetch_distance / size;
    const std::byte* src = call.get<std::byte>(src_) + pixel * channels * size;
    const auto write = [&](std::int64_t first, std::int64_t count, const std::byte* own) {
      respond(call, pixel * channels + first, count, own, size, along_.low, along_.high, lead);
    };
    // The last channels, zeros, and then the first.
    alignas(cache_line) std::byte ends[5 * edge * sizeof(float)] = {};
    std::memcpy(ends + 3 * edge * size, src, 2 * edge * size);
    std::memcpy(ends, src + (channels - 2 * edge) * size, 2 * edge * size);
    write(0, edge, ends + 3 * edge * size);
    for (std::int64_t first = edge; first < channels - edge; first += ResponseRun::longest) {
      write(first, std::min<std::int64_t>(ResponseRun::longest, channels - edge - first),
            src + first * size);
    }
    write(channels - edge, edge, ends + edge * size);
  }

  const CpuDevice& device_;
  decltype(LrnKernels::respond_across) respond_;
  ExactLrn exact_;
  window::Response response_;
  window::Mapping along_;
  std::int64_t planes_;
  std::int64_t positions_;
  int src_;
  Access dst_;
};

}  // namespace

Answer plan_short_lrn(const Planner& planner, const LrnProblem& problem) {
  const WindowLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const CpuDevice& device = device_of(planner);
  const window::Mapping along = layout.shape[window::width];
  const window::Response response = problem.response;
  const DType type = problem.desc(problem.src).dtype();
  if (problem.is_backward() || !problem.across_channels ||
      along.high - along.low >= ResponseRun::most_taps) {
    return "it is not a forward pass across up to 5 channels";
  }
  const std::int64_t positions = layout.shape[window::channels].outputs();
  if (positions == 1 ? along.src_size < 32 : positions < 16) {
    return "it needs 16 positions with channels first, or 32 channels last";
  }
  if (lrn_kernels(device.target).respond_across == nullptr || response.beta != 0.75F ||
      !std::isnormal(response.k) || !(response.k > 0 && response.factor > 0)) {
    return "it needs beta = 0.75, a positive k and alpha, and the processor's quick roots";
  }
  if (!layout.is_plain() || layout.epilogue.dst.type != type || is_integer(type)) {
    return "it has post-ops, or the tensors are not dense and of one floating-point type";
  }
  return std::make_unique<ShortLrn>(device, problem, layout);
}

Answer plan_tiled_lrn(const Planner& planner, const LrnProblem& problem) {
  WindowLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (const char* reason = window::tap_count_obstacle(layout.shape)) return reason;
  const CpuDevice& device = device_of(planner);
  FoldPlan squares(device, layout.shape, Fold::squares, 0);
  FoldPlan sums(device, layout.shape.transposed(), Fold::sum, 0);
  const auto holds_squares = [&](const Tile& outer) {
    Tile inner{};
    for (int axis = 0; axis < window::dimensions; ++axis) {
      inner.outputs[axis] = outer.inputs[axis];
      inner.inputs[axis] = window::span(layout.shape[axis], inner.outputs[axis]);
    }
    squares.room = sums.room;  // Which `choose_tile` may enlarge.
    return squares.holds(inner);
  };
  const std::optional<Tile> tile =
      problem.is_backward() ? sums.choose_tile(false, holds_squares)
                            : squares.choose_tile(problem.desc(problem.src).dtype() == DType::f32);
  if (!tile) return "a window does not fit a tile";
  return std::make_unique<TiledLrn>(device, problem, std::move(layout.epilogue), squares,
                                    problem.is_backward() ? sums : squares, *tile);
}

Answer plan_general_lrn(const Planner& planner, const LrnProblem& problem) {
  const WindowLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (!layout.is_plain()) return "it has post-ops, or the output is not dense";
  return routine_of([&threads = device_of(planner).threads, shape = layout.shape,
                     exact = ExactLrn(problem, layout.shape),
                     dst = layout.epilogue.dst](const Call& call) {
    for_each_output(threads, shape, [&](std::int64_t i) { exact.write_at(call, dst, i); });
  });
}

}  // namespace treadle::detail::cpu
