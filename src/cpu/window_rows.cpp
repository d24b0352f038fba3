// Resampling of a few long rows, as of sound. They would not repay a table of their lanes.

#include <algorithm>
#include <limits>

#include "cpu/window_row_kernels.hpp"
#include "cpu/window_tiles.hpp"

namespace treadle::detail::cpu {
namespace {

using window::Box;
using enum window::Dimension;

constexpr int most_columns = RowPlaces::most_columns;
constexpr int most_channels = RowPlaces::most_channels;
/// Inputs for each output, so that those of a part of a row fit a buffer.
constexpr int most_shrinking = large_tile / most_columns / most_channels - 1;

class ResampledRows final : public Routine {
 public:
  ResampledRows(const CpuDevice& device, const WindowProblem& problem, WindowLayout layout)
      : device_(device),
        kernels_(row_kernels(device.target)),
        shape_(layout.shape),
        initial_(problem.initial),
        src_(problem.access(problem.src)),
        dst_(device, std::move(layout.epilogue), shape_) {}

  void run(const Call& call) const override {
    const std::int64_t parts = divide_up(shape_[width].outputs(), most_columns);
    const std::int64_t each = divide_up(8 * parts * most_columns, shape_.output_count());
    device_.threads.run_in_batches(parts, each, [&](std::int64_t part) { run_part(call, part); });
  }

 private:
  void run_part(const Call& call, std::int64_t part) const {
    const BoxReader src = input_reader(device_, call, src_, shape_);
    auto& buffers = TileMemory::take().buffers;
    Box out{.start = {}, .count = {1, 1, 1, 1, static_cast<int>(shape_[channels].outputs())}};
    out.place(shape_, width, part, most_columns);
    Box in = out;
    in.cover(shape_, width, out);
    RowPlaces places;
    kernels_.find_places(shape_[width], in, out, places);
    for (; out.start[planes] < shape_[planes].outputs(); in.start[planes] = ++out.start[planes]) {
      float* const target = dst_.target(call, out);
      kernels_.resample(places, src.read(in, buffers[0].values), initial_,
                        target != nullptr ? target : buffers[1].values);
      if (target == nullptr) dst_.write(call, out, buffers[1].values);
    }
  }

  const CpuDevice& device_;
  RowKernels kernels_;
  window::Shape shape_;
  float initial_;
  Access src_;
  BoxWriter dst_;
};

}  // namespace

Answer plan_resampled_rows(const Planner& planner, const WindowProblem& problem) {
  WindowLayout layout = problem.tiled_layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const window::Shape& shape = layout.shape;
  const window::Mapping& along = shape[width];
  const bool is_resampling =
      along.weighting == window::Weighting::linear ||
      (along.weighting == window::Weighting::none && along.low == along.high);
  if (problem.fold != window::Fold::sum || along.backward || !is_resampling ||
      shape[depth].outputs() * shape[height].outputs() != 1 ||
      shape[depth].inputs() * shape[height].inputs() != 1) {
    return "it does not resample rows forward";
  }
  if (shape[channels].outputs() > most_channels || shape[planes].outputs() > 128 ||
      window::period(along) <= 16 || along.outputs() < 512) {
    return "its rows are many or short, have many channels, or soon repeat their taps";
  }
  if (along.divisor > std::numeric_limits<int>::max() ||
      along.scale > most_shrinking * along.divisor) {
    return "its ratio is too fine, or it shrinks too much";
  }
  return std::make_unique<ResampledRows>(device_of(planner), problem, std::move(layout));
}

}  // namespace treadle::detail::cpu
