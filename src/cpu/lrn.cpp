#include "cpu/lrn_exact.hpp"
#include "cpu/lrn_kernels.hpp"
#include "cpu/window_tiles.hpp"

namespace treadle::detail::cpu {
namespace {

using window::Box;
using window::Fold;
using window::Tile;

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

}  // namespace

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
