#include "core/window_problem.hpp"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

namespace treadle::detail {
namespace {

using window::Mapping;

/// A dense layout in which `inner` channels lie inside the spatial axes, and the others outside.
struct Form {
  std::int64_t inner;

  bool holds(const TensorDesc& desc) const {
    if (desc.elements() == 0) return true;
    if (inner == 1) return desc.same_layout({desc.dims(), desc.dtype()});
    return desc.same_layout({desc.dims(), desc.dtype(), Layout::channels_last})
               ? inner == desc.dims()[1]
               : has_block(desc) && desc.same_layout(blocked(desc));
  }
  /// Whether a loop over `inner` channels stays within the tensor's blocks.
  bool walks(const TensorDesc& desc) const { return desc.blocks().empty() || has_block(desc); }

 private:
  bool has_block(const TensorDesc& desc) const {
    return desc.blocks().size() == 1 && desc.blocks()[0].axis == 1 &&
           desc.blocks()[0].size == inner && desc.dims()[1] % inner == 0;
  }
  TensorDesc blocked(const TensorDesc& desc) const {
    return {desc.dims(), desc.dtype(), "aBx" + std::to_string(inner) + "b"};
  }
};

/// Axes that gather nothing join the planes or the channels beside them.
window::Shape shape_of(std::int64_t planes, std::span<const Mapping> space, std::int64_t channels) {
  for (; !space.empty() && space.back().is_identity(); space = space.first(space.size() - 1)) {
    channels *= space.back().src_size;
  }
  for (; !space.empty() && space.front().is_identity(); space = space.subspan(1)) {
    planes *= space.front().src_size;
  }
  if (space.empty()) channels *= std::exchange(planes, 1);
  window::Shape shape{};
  shape.axes[window::planes] = Mapping::identity(planes);
  std::ranges::copy(space, shape.axes + window::channels - space.size());
  shape.axes[window::channels] = Mapping::identity(channels);
  return shape;
}

/// Finds a form that the tensors `dense` have, and sets `inner` to it. The shape is left to do.
WindowLayout lay_out(std::span<const Argument> tensors, std::initializer_list<int> dense, int dst,
                     const Chain& chain, std::int64_t& inner) {
  const TensorDesc& target = tensors[dst].desc;
  if (target.elements() == 0) return {"the output is empty"};
  const Dims& dims = target.dims();
  std::vector<Form> forms{{1}, {dims[1]}};
  if (target.blocks().size() == 1) forms.push_back({target.blocks()[0].size});
  // Inputs with a single position have several forms, and the output decides.
  std::ranges::stable_partition(forms, [&](Form form) { return form.holds(target); });

  for (const Form form : forms) {
    const auto held = [&](int slot) { return slot < 0 || form.holds(tensors[slot].desc); };
    const auto walked = [&](const Step& step) {
      return !step.has_operand() || form.walks(tensors[step.operand.slot].desc);
    };
    if (!std::ranges::all_of(dense, held) || !form.walks(target) ||
        !std::ranges::all_of(chain, walked)) {
      continue;
    }
    std::vector<Loop> loops{{1, 1, form.inner}};
    for (int axis = dims.size() - 1; axis >= 2; --axis) loops.push_back({axis, 1, dims[axis]});
    loops.push_back({1, form.inner, dims[1] / form.inner});
    loops.push_back({0, 1, dims[0]});
    Program epilogue = address(tensors, dst, chain, std::vector<std::int64_t>(dims.size()), loops);
    if (epilogue.axes_of(epilogue.dst)[0].stride != 1) continue;
    inner = form.inner;
    return {.epilogue = std::move(epilogue)};
  }
  return {"the tensors are not dense in one layout of channels first, last or in whole blocks"};
}

}  // namespace

WindowLayout WindowProblem::layout() const {
  std::int64_t inner = 1;
  WindowLayout layout = lay_out(tensors, {src, indices}, dst, chain, inner);
  if (layout.obstacle != nullptr) return layout;
  const Dims& dims = desc(dst).dims();
  layout.shape = shape_of(dims[0] * (dims[1] / inner), space, inner);
  return layout;
}

WindowLayout WindowProblem::tiled_layout() const {
  if (desc(src).elements() == 0) return {"the input is empty"};
  if (is_wide()) return {"it needs wider arithmetic than f32"};
  // Tables hold a tap's number as a float.
  const auto is_inexact = [](const Mapping& axis) {
    const std::int64_t extent = (axis.high - axis.low) / axis.divisor / axis.dilation + 2;
    return static_cast<double>(extent) * axis.number_pitch > 0x1p24;
  };
  if (std::ranges::any_of(space, is_inexact)) return {"the indices are too large for f32"};
  return layout();
}

WindowLayout LrnProblem::layout() const {
  std::int64_t inner = 1;
  WindowLayout layout = lay_out(tensors, {src, diff_dst}, dst, chain, inner);
  if (layout.obstacle != nullptr) return layout;
  const Dims& dims = desc(dst).dims();
  const auto along = [&](std::int64_t size) {
    Mapping axis = Mapping::identity(size);
    axis.low = -std::min(before, size - 1);
    axis.high = std::min(after, size - 1);
    return axis;
  };
  std::vector<Mapping> axes;
  if (across_channels) {
    if (inner != 1 && inner != dims[1]) return {"the window crosses blocks of channels"};
    const std::int64_t positions = desc(dst).elements() / dims[0] / dims[1];
    axes.push_back(along(dims[1]));
    layout.shape =
        inner == 1 ? shape_of(dims[0], axes, positions) : shape_of(dims[0] * positions, axes, 1);
  } else {
    for (int axis = 2; axis < dims.size(); ++axis) axes.push_back(along(dims[axis]));
    layout.shape = shape_of(dims[0] * (dims[1] / inner), axes, inner);
  }
  return layout;
}

namespace window {

std::int64_t span(const Mapping& axis, std::int64_t outputs) {
  const std::int64_t extent = axis.high - axis.low;
  const std::int64_t most = axis.backward
                                ? divide_down(axis.divisor * outputs - 1 + extent, axis.scale)
                                : divide_up(axis.scale * (outputs - 1) + extent, axis.divisor);
  return std::min(most + 1, axis.inputs());
}

std::int64_t most_taps(const Mapping& axis) {
  const std::int64_t common = axis.backward ? std::gcd(axis.scale, axis.dilation) : 1;
  return divide_up(span(axis, 1), axis.dilation / common);
}

std::int64_t most_row_taps(const Shape& shape) {
  return most_taps(shape[depth]) * most_taps(shape[height]);
}

std::int64_t most_taps(const Shape& shape) {
  return most_row_taps(shape) * most_taps(shape[width]);
}

std::int64_t period(const Mapping& axis) {
  return (axis.backward ? axis.scale : axis.divisor) / std::gcd(axis.scale, axis.divisor);
}

bool is_inside(const Mapping& axis, std::int64_t start, std::int64_t count) {
  if (axis.backward) {
    // All the windows that could hold these positions exist, and are inside themselves.
    const Range readers = axis.reach(start, count);
    start = readers.start;
    count = readers.count;
    if (start == 0 || start + count == axis.dst_size) return false;
  }
  return axis.scale * start + axis.low >= 0 &&
         axis.scale * (start + count - 1) + axis.high < axis.src_size * axis.divisor;
}

const char* tap_count_obstacle(const Shape& shape) {
  const bool fits = most_row_taps(shape) <= longest_sum && most_taps(shape[width]) <= longest_sum;
  return fits ? nullptr : "the window is too large";
}

std::optional<Global> as_global(const Shape& shape) {
  Global global{shape[planes].outputs(), 1, shape[channels].outputs()};
  for (const int axis : {depth, height, width}) {
    const Mapping& along = shape[axis];
    if (along.backward || along.weighting == Weighting::linear || along.dst_size != 1 ||
        along.taps(0).count != along.src_size) {
      return {};
    }
    global.length *= along.src_size;
    global.denominator *= static_cast<float>(along.denominator(0));
  }
  return global;
}

std::optional<Tile> choose_tile(const Shape& shape, const TileRules& rules) {
  Tile tile{};
  const auto resize = [&](int axis, std::int64_t size) {
    tile.outputs[axis] = std::min(size, shape[axis].outputs());
    tile.inputs[axis] = span(shape[axis], tile.outputs[axis]);
  };
  const auto fits = [&] {
    double volume = 1;
    for (int axis = 0; axis < dimensions; ++axis) {
      volume *= static_cast<double>(std::max(tile.inputs[axis], tile.outputs[axis]));
    }
    return volume < 0x1p31 && rules.fits(tile);
  };
  // Grows an axis by whole units, up to `limit`. With `even`, its tiles then get about equal sizes.
  const auto grow = [&](int axis, std::int64_t limit, std::int64_t unit, bool even) {
    const std::int64_t before = tile.outputs[axis];
    const std::int64_t all = divide_up(shape[axis].outputs(), unit);
    std::int64_t good = before / unit;
    for (std::int64_t bad = std::min(all, divide_up(limit, unit)) + 1; good + 1 < bad;) {
      const std::int64_t middle = (good + bad) / 2;
      resize(axis, middle * unit);
      (fits() ? good : bad) = middle;
    }
    if (good == 0) return resize(axis, before);
    resize(axis, (even ? divide_up(all, divide_up(all, good)) : good) * unit);
  };
  const auto is_whole = [&](int axis) { return tile.outputs[axis] == shape[axis].outputs(); };

  for (int axis = 0; axis < dimensions; ++axis) {
    resize(axis, axis == channels ? rules.channel_unit : 1);
  }
  if (!fits()) return {};
  constexpr std::int64_t unlimited = 1 << 16;
  constexpr int short_run = 64;  // Of channels: less would waste parts of cache lines.
  grow(channels, short_run, rules.channel_unit, false);
  for (const int axis : {width, height}) {
    if (span(shape[axis], 2) < 2 * span(shape[axis], 1)) grow(axis, rules.side, 1, false);
  }
  grow(channels, unlimited, rules.channel_unit, true);
  // Tiles of whole periods have the same taps.
  constexpr int short_period = 16;
  const std::int64_t repeat = period(shape[width]);
  const std::int64_t unit = repeat <= short_period ? repeat : 1;
  grow(width, unlimited, 1, true);
  if (!is_whole(width) && tile.outputs[width] > unit) {
    resize(width, tile.outputs[width] / unit * unit);
  }
  grow(height, unlimited, 1, true);
  if (is_whole(height)) grow(depth, unlimited, 1, true);
  if (is_whole(height) && is_whole(depth)) grow(planes, unlimited, 1, true);
  return tile;
}

std::int64_t tile_count(const Shape& shape, const Tile& tile, int axis) {
  return divide_up(shape[axis].outputs(), tile.outputs[axis]);
}

std::int64_t tile_count(const Shape& shape, const Tile& tile) {
  std::int64_t count = 1;
  for (int axis = 0; axis < dimensions; ++axis) count *= tile_count(shape, tile, axis);
  return count;
}

bool has_short_offsets(const Shape& shape, const Tile& tile) {
  std::int64_t distance = 0;
  for (int axis = 0; axis < dimensions; ++axis) {
    distance += (tile.inputs[axis] - 1) * shape.input_pitch(axis);
  }
  return std::in_range<int>(distance);
}

}  // namespace window
}  // namespace treadle::detail
