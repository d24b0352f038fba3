#pragma once

#include <cstdint>
#include <optional>

namespace treadle {

/// The axes along which a scale or a zero point varies: bit i stands for axis i. Its values are
/// row-major over those axes.
using AxisMask = std::uint32_t;

inline constexpr AxisMask per_tensor = 0;
constexpr AxisMask per_axis(int axis) { return AxisMask{1} << axis; }

/// Says that a tensor's element q stands for scale * (q - zero_point). A source is converted so
/// as it is read; a destination the other way round, after the post-ops.
struct Quantization {
  std::optional<AxisMask> scale{};
  std::optional<AxisMask> zero_point{};
};

/// At a call: the values that a `Quantization` announced, in the engine's memory.
struct QuantizationArgs {
  const float* scale = nullptr;
  const std::int32_t* zero_point = nullptr;
};

}  // namespace treadle
