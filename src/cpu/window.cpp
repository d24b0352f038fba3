// Pooling and resampling, forward and backward.

#include "core/element.hpp"
#include "cpu/window_tiles.hpp"
#include "math/window_element.hpp"

namespace treadle::detail::cpu {
namespace {

using window::Fold;

/// A dense output as the target of a program with no steps.
Program plain_store(int slot, DType type, std::int64_t count) {
  return {.count = count,
          .steps = {},
          .dst = {.slot = slot, .type = type, .rank = 1},
          .conversion = {},
          .counter = {},
          .axes = {{count, 1}}};
}

/// In the gradient of global pooling, a plane can be one long row.
void merge_whole_axes(window::Shape& shape) {
  const auto is_whole = [](const window::Mapping& axis) {
    return axis.backward && axis.dst_size == 1 && axis.divisor == 1 && axis.dilation == 1 &&
           axis.low == 0 && axis.high == axis.src_size - 1;
  };
  window::Mapping& row = shape.axes[window::width];
  for (int axis = window::height; axis >= window::depth && is_whole(row) && is_whole(shape[axis]);
       --axis) {
    row.scale = row.padded_end = row.src_size *= shape[axis].src_size;
    row.high = row.src_size - 1;
    shape.axes[axis] = {};
  }
}

/// Long rows stream by themselves, unless many of their cache lines are not whole. Other plain
/// loops along rows need a buffer, whose copy overlaps no arithmetic. That pays where rows are cut
/// into parts of whole cache lines, which the processor can't foresee.
bool gains_by_streaming(const FoldPlan& plan, DType dst) {
  if (plan.wide || dst != DType::f32 || window::is_indexed(plan.fold)) return true;
  const std::int64_t row = plan.shape.output_pitch(window::height);
  const bool whole_lines = row * sizeof(float) % cache_line == 0;
  return plan.has_long_rows() ? whole_lines || row >= 512
                              : whole_lines && row > LaneTable::most_row;
}

class TiledWindow final : public Routine {
 public:
  TiledWindow(const CpuDevice& device, const WindowProblem& problem, BoxWriter dst,
              const FoldPlan& plan, const window::Tile& tile)
      : device_(device),
        plan_(plan),
        walk_(device, plan, tile),
        src_(problem.access(problem.src)),
        indices_(problem.access(problem.indices)),
        dst_(std::move(dst)) {
    if (plan.fold != Fold::max_and_index) return;
    index_store_.emplace(
        device, plain_store(indices_.slot, indices_.type, plan.shape.output_count()), plan.shape);
  }

  void run(const Call& call) const override {
    walk_.run([&](std::int64_t begin, std::int64_t end) { run_tiles(call, begin, end); });
  }

 private:
  void run_tiles(const Call& call, std::int64_t begin, std::int64_t end) const {
    const BoxReader src = input_reader(device_, call, src_, plan_.shape);
    const bool selects = plan_.fold == Fold::select;
    const BoxReader saved = selects ? input_reader(device_, call, indices_, plan_.shape) : src;
    TileMemory& memory = TileMemory::take();
    TileFolder folder(plan_, memory.tables[0]);
    // Shortcuts read a little before their inputs.
    float* const in = memory.buffers[0].values + granule;
    float* const indices = memory.buffers[1].values + granule;
    float* const out = memory.buffers[2].values;
    window::Box next = walk_.box(begin);
    for (std::int64_t tile = begin; tile < end; ++tile) {
      const window::Box box = std::exchange(next, walk_.after(next));
      const window::Box& read = folder.aim(box);
      if (tile + 1 < end) folder.expect(call, next, src, dst_);
      if (plan_.shortcut == FoldPlan::Shortcut::pixels) {
        run_pixels(call, folder, box, folder.fetch(src, in), out);
        continue;
      }
      float* const target = plan_.writes_rows ? dst_.corner(call, box)
                            : folder.spills() ? nullptr
                                              : dst_.target(call, box);
      const void* numbers = nullptr;
      if (selects && plan_.in_place) {
        numbers = saved.data + offset_of(read, saved.pitches);
      } else if (selects) {
        numbers = saved.read(read, indices);
      }
      folder.run(folder.fetch(src, in), target != nullptr ? target : out, numbers, indices,
                 target != nullptr && dst_.cached() == nullptr);
      if (target == nullptr) dst_.write(call, box, out);
      if (index_store_) index_store_->write(call, box, indices);
    }
    dst_.finish();
  }

  void run_pixels(const Call& call, TileFolder& folder, const window::Box& box, const float* in,
                  float* buffer) const {
    if (dst_.is_direct() || plan_.writes_rows) {
      return folder.run_pixels(in, dst_.corner(call, box), dst_.pitches()[window::height],
                               dst_.cached() == nullptr);
    }
    folder.run_pixels(in, buffer, box.pitch(window::height));
    dst_.write(call, box, buffer);
  }

  const CpuDevice& device_;
  FoldPlan plan_;
  TileWalk walk_;
  Access src_;
  Access indices_;
  BoxWriter dst_;
  std::optional<BoxWriter> index_store_;
};

}  // namespace

Answer plan_tiled_window(const Planner& planner, const WindowProblem& problem) {
  WindowLayout layout = problem.tiled_layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (const char* reason = window::tap_count_obstacle(layout.shape)) return reason;
  merge_whole_axes(layout.shape);
  FoldPlan plan(device_of(planner), layout.shape, problem.fold, problem.initial);
  const std::size_t bytes = bytes_moved(problem.tensors);
  const bool is_large = device_of(planner).should_stream(bytes);
  plan.fits_cache = !is_large && bytes <= 8 << 20;  // A larger cache is nearly as far as memory.
  plan.choose_shortcut();
  BoxWriter dst(device_of(planner), std::move(layout.epilogue), plan.shape,
                gains_by_streaming(plan, problem.desc(problem.dst).dtype()) && is_large);
  plan.writes_rows = plan.has_long_rows() && dst.is_plain();
  plan.writes_in_place = dst.is_direct() && problem.fold != Fold::max_and_index;
  const std::optional<window::Tile> tile = plan.choose_tile(
      problem.desc(problem.src).dtype() == DType::f32 &&
      (problem.fold != Fold::select || problem.desc(problem.indices).dtype() == DType::u8));
  if (!tile) return "a window does not fit a tile";
  return std::make_unique<TiledWindow>(device_of(planner), problem, std::move(dst), plan, *tile);
}

// One output at a time, in double.
Answer plan_general_window(const Planner& planner, const WindowProblem& problem) {
  const WindowLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (!layout.is_plain()) return "it has post-ops, or the output is not dense";
  return routine_of([&threads = device_of(planner).threads, shape = layout.shape,
                     fold = problem.fold, initial = problem.initial,
                     src = problem.access(problem.src), indices = problem.access(problem.indices),
                     dst = layout.epilogue.dst](const Call& call) {
    const auto at = [&](const Access& tensor, std::int64_t offset) {
      return call.locate(tensor) + offset * size_of(tensor.type);
    };
    for_each_output(threads, shape, [&](std::int64_t i) {
      const auto [value, index] = window::fold_element<double>(
          shape, fold, initial, i,
          [&](std::int64_t j) { return read<double>(at(src, j), src.type); },
          [&](std::int64_t j) { return read<double>(at(indices, j), indices.type); });
      write(at(dst, i), dst.type, value);
      if (fold == Fold::max_and_index) write(at(indices, i), indices.type, index);
    });
  });
}

}  // namespace treadle::detail::cpu
