#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/program.hpp"
#include "math/window_tile.hpp"

namespace treadle::detail {

/// How the kernels see a problem's tensors.
struct WindowLayout {
  const char* obstacle = nullptr;  ///< Why they can't.
  window::Shape shape{};
  /// The chain and the output, over the flat index of `shape`'s outputs.
  Program epilogue{};

  /// The result is stored as it is, at its flat index.
  bool is_plain() const { return epilogue.steps.empty() && epilogue.is_dense(epilogue.dst); }
};

/// What a routine keeps of a dense tensor. The slot is -1 if there is none.
inline Access dense_access(std::span<const Argument> tensors, int slot) {
  return {.slot = slot, .type = slot < 0 ? DType::u8 : tensors[slot].desc.dtype()};
}

/// Pooling or resampling. In a backward pass, src is diff_dst and dst is diff_src.
struct WindowProblem {
  std::span<const Argument> tensors;
  int src = -1;
  int dst = -1;
  int indices = -1;                    ///< If the fold is indexed.
  std::vector<window::Mapping> space;  ///< One for each spatial axis.
  window::Fold fold = window::Fold::sum;
  /// Where the fold starts. A sum that only copies starts from -0, which keeps the sign of a zero.
  float initial = 0;
  Chain chain{};

  const TensorDesc& desc(int slot) const { return tensors[slot].desc; }
  Access access(int slot) const { return dense_access(tensors, slot); }
  /// Whether s32 inputs must not pass through f32.
  bool is_wide() const { return desc(src).dtype() == DType::s32 && chain.empty(); }
  WindowLayout layout() const;
  /// The same, with an obstacle also if kernels that list taps and compute in f32 won't do.
  WindowLayout tiled_layout() const;
};

/// Either direction of LRN. In the backward pass, dst is diff_src.
struct LrnProblem {
  std::span<const Argument> tensors;
  int src = -1;
  int dst = -1;
  int diff_dst = -1;  ///< Only in the backward pass.
  bool across_channels = true;
  std::int64_t before = 0;  ///< How far the window reaches.
  std::int64_t after = 0;
  window::Response response{};
  Chain chain{};

  const TensorDesc& desc(int slot) const { return tensors[slot].desc; }
  Access access(int slot) const { return dense_access(tensors, slot); }
  bool is_backward() const { return diff_dst >= 0; }
  /// Its shape is the forward pass's.
  WindowLayout layout() const;
};

namespace window {

/// The most inputs between the first and the last that `outputs` neighbours read.
std::int64_t span(const Mapping& axis, std::int64_t outputs);
std::int64_t most_taps(const Mapping& axis);
std::int64_t most_row_taps(const Shape& shape);
std::int64_t most_taps(const Shape& shape);
/// After how many outputs the taps repeat, away from the edges.
std::int64_t period(const Mapping& axis);
/// Whether the edges leave `count` outputs from `start` on with all their taps and weights.
bool is_inside(const Mapping& axis, std::int64_t start, std::int64_t count);
/// The roundings of a longer sum of equal terms add up to more than the accuracy rules allow.
inline constexpr int longest_sum = 512;
/// Why the taps are too many to be added one after another in f32; null if they are not.
const char* tap_count_obstacle(const Shape& shape);

/// A forward pass with one output for each plane and channel, which reads all `length` positions.
struct Global {
  std::int64_t planes = 0;
  std::int64_t length = 0;
  std::int64_t channels = 0;
  float denominator = 1;
};
std::optional<Global> as_global(const Shape& shape);

/// The largest box of outputs that a kernel takes at a time.
struct Tile {
  std::int64_t outputs[dimensions];
  std::int64_t inputs[dimensions];  ///< The most that they read.

  /// Rows have a plane, a depth and a height.
  std::int64_t output_rows() const { return outputs[planes] * outputs[depth] * outputs[height]; }
  std::int64_t input_rows() const { return inputs[planes] * inputs[depth] * inputs[height]; }
  std::int64_t output_row_size() const { return outputs[width] * outputs[channels]; }
  std::int64_t input_row_size() const { return inputs[width] * inputs[channels]; }
};

struct TileRules {
  /// If channels are split, it is at multiples of this.
  int channel_unit = 1;
  /// Height and width get this many outputs first, if neighbours share inputs.
  int side = 1;
  /// Sees only tiles whose inputs and outputs number less than 2^31.
  std::function<bool(const Tile&)> fits;
};

/// The rows of such a tile are consecutive in the output. Nothing, if even the smallest won't fit.
std::optional<Tile> choose_tile(const Shape& shape, const TileRules& rules);
std::int64_t tile_count(const Shape& shape, const Tile& tile, int axis);
std::int64_t tile_count(const Shape& shape, const Tile& tile);
/// Whether an int holds the distance between any two inputs of a tile, in the tensor itself.
bool has_short_offsets(const Shape& shape, const Tile& tile);

}  // namespace window
}  // namespace treadle::detail
