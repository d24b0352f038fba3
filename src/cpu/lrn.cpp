#include <cmath>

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
        dst_(device, std::move(epilogue), squares.shape, bytes_moved(problem.tensors)) {}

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
    float* const direct = squares_.in_place ? dst_.direct(call) : nullptr;
    TileFolder squares(squares_);
    TileBuffer<most_tile_inputs> x;
    TileBuffer<most_tile_outputs> sums;
    TileBuffer<most_tile_outputs> out;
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
    TileFolder squares(squares_);
    TileFolder windows(outer_);
    TileBuffer<most_tile_inputs> x;
    TileBuffer<most_tile_inputs> dy;
    TileBuffer<most_tile_inputs> sums;
    TileBuffer<most_tile_inputs> own;
    TileBuffer<most_tile_inputs> terms;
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

}  // namespace

// A task walks through the channels with a short run of positions, so that a window's runs stay in
// the first-level cache.
Answer plan_short_lrn(const Planner& planner, const LrnProblem& problem) {
  const WindowLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const CpuDevice& device = device_of(planner);
  const auto respond = lrn_kernels(device.target).respond_across;
  const window::Mapping along = layout.shape[window::width];
  const std::int64_t positions = layout.shape[window::channels].outputs();
  const window::Response response = problem.response;
  const DType type = problem.desc(problem.src).dtype();
  if (problem.is_backward() || !problem.across_channels || positions < 16 ||
      along.high - along.low >= ResponseRun::most_taps) {
    return "it is not a forward pass across up to 5 channels that are first";
  }
  if (respond == nullptr || response.beta != 0.75F || !std::isnormal(response.k) ||
      !(response.k > 0 && response.factor > 0)) {
    return "it needs beta = 0.75, a positive k and alpha, and the processor's quick roots";
  }
  if (!layout.is_plain() || layout.epilogue.dst.type != type || is_integer(type)) {
    return "it has post-ops, or the tensors are not dense and of one floating-point type";
  }
  const std::int64_t parts = divide_up(positions, ResponseRun::longest);
  const std::int64_t length = round_up(divide_up(positions, parts), 32);
  const std::int64_t runs = layout.shape[window::planes].outputs() * parts;
  const std::int64_t task_runs = divide_up(1 << 15, length * along.src_size);
  const bool streaming = device.should_stream(bytes_moved(problem.tensors));
  const ExactLrn exact(problem, layout.shape);
  return routine_of([=, &device, src = problem.src, dst = layout.epilogue.dst](const Call& call) {
    static constexpr float zeros[ResponseRun::longest] = {};
    const std::int64_t pitch = positions * size_of(type);
    device.threads.run(divide_up(runs, task_runs), [&](std::int64_t task) {
      for (std::int64_t i = task * task_runs; i < std::min(runs, (task + 1) * task_runs); ++i) {
        const std::int64_t first = i % parts * length;
        const std::int64_t offset = i / parts * along.src_size * pitch + first * size_of(type);
        const std::byte* x = call.get<std::byte>(src) + offset;
        for (std::int64_t c = 0; c < along.src_size; ++c) {
          ResponseRun run{.taps = {x + c * pitch, zeros, zeros, zeros, zeros},
                          .coming = x + (c + along.high + 1) * pitch,
                          .dst = call.locate(dst) + offset + c * pitch,
                          .dst_lead = positions,
                          .count = std::min(length, positions - first),
                          .streaming = streaming};
          const void** tap = run.taps + 1;
          for (std::int64_t other = c + along.low; other <= c + along.high; ++other) {
            if (other != c && other >= 0 && other < along.src_size) *tap++ = x + other * pitch;
          }
          if (!respond(type, response, run)) continue;
          device.map.fence();
          const std::int64_t start = offset / size_of(type) + c * positions;
          for (std::int64_t j = 0; j < run.count; ++j) exact.write_at(call, dst, start + j);
        }
      }
      if (streaming) device.map.fence();
    });
  });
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
