// Resampling of a few long rows, as of sound. They would not repay a table of their lanes.

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "cpu/window_tiles.hpp"

namespace treadle::detail::cpu {
namespace {

using window::Box;
using enum window::Dimension;

constexpr int most_columns = 1024;
constexpr int most_channels = 4;
/// Inputs for each output, so that those of a part of a row fit a buffer.
constexpr int most_shrinking = large_tile / most_columns / most_channels - 1;

/// An output lies at an input, or a `remainder` of the mapping's divisor past it.
struct Place {
  int input;
  int remainder;
  float near;  // The weights of that input and the next.
  float far;
};

void find_places(const window::Mapping& along, std::int64_t first_output, std::int64_t first_input,
                 std::span<Place> places) {
  const std::int64_t divisor = along.divisor;
  const std::int64_t whole_step = along.scale / divisor;
  const std::int64_t part_step = along.scale % divisor;
  const std::int64_t last = along.src_size - 1;
  const std::uint64_t with_two_taps = along.weighting == window::Weighting::linear ? last : 0;
  const std::int64_t exact = along.scale * first_output + along.low;
  std::int64_t whole = window::divide_down(exact, divisor);
  std::int64_t part = exact - whole * divisor;
  for (Place& place : places) {
    place.input = static_cast<int>(std::clamp<std::int64_t>(whole, 0, last) - first_input);
    place.remainder = 0;
    if (static_cast<std::uint64_t>(whole) < with_two_taps) {
      place.remainder = static_cast<int>(part);
      place.near = static_cast<float>(divisor - part) / static_cast<float>(divisor);
      place.far = static_cast<float>(part) / static_cast<float>(divisor);
    }
    // Without a branch, which no processor could foresee.
    const std::int64_t stays = (part + part_step - divisor) >> 63;
    part += part_step - divisor + (divisor & stays);
    whole += whole_step + 1 + stays;
  }
}

template <int Channels>
void resample(std::span<const Place> places, const float* in, float initial, float* out) {
  for (const Place& place : places) {
    const float* x = in + place.input * Channels;
    for (int c = 0; c < Channels; ++c) {
      *out++ =
          initial + (place.remainder == 0 ? x[c] : x[c] * place.near + x[c + Channels] * place.far);
    }
  }
}

class ResampledRows final : public Routine {
 public:
  ResampledRows(const CpuDevice& device, const WindowProblem& problem, WindowLayout layout)
      : device_(device),
        shape_(layout.shape),
        initial_(problem.initial),
        src_(problem.access(problem.src)),
        dst_(device, std::move(layout.epilogue), shape_) {}

  void run(const Call& call) const override {
    const std::int64_t parts = divide_up(shape_[width].outputs(), most_columns);
    const std::int64_t each = divide_up(8 * parts * most_columns, shape_.output_count());
    device_.threads.run(divide_up(parts, each), [&](std::int64_t task) {
      for (std::int64_t i = task * each; i < std::min(parts, (task + 1) * each); ++i)
        run_part(call, i);
    });
  }

 private:
  void run_part(const Call& call, std::int64_t part) const {
    constexpr std::array loops{&resample<1>, &resample<2>, &resample<3>, &resample<most_channels>};
    const BoxReader src = input_reader(device_, call, src_, shape_);
    auto& buffers = TileMemory::take().buffers;
    Box out{.start = {}, .count = {1, 1, 1, 1, static_cast<int>(shape_[channels].outputs())}};
    out.place(shape_, width, part, most_columns);
    Box in = out;
    in.cover(shape_, width, out);
    Place all[most_columns];
    const std::span<Place> places(all, out.count[width]);
    find_places(shape_[width], out.start[width], in.start[width], places);
    for (; out.start[planes] < shape_[planes].outputs(); in.start[planes] = ++out.start[planes]) {
      float* const target = dst_.target(call, out);
      loops[out.count[channels] - 1](places, src.read(in, buffers[0].values), initial_,
                                     target != nullptr ? target : buffers[1].values);
      if (target == nullptr) dst_.write(call, out, buffers[1].values);
    }
  }

  const CpuDevice& device_;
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
