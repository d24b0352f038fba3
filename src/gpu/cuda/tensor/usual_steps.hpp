#pragma once

// What the epilogues of the usual chains share: offsets in dst, and steps on a lane's values.

#include <limits>

#include "gpu/cuda/tensor/outflow.hpp"

namespace treadle::detail::gpu::tensor {

using ChunkValues = Lanes<float, chunk_sums>;

/// The offset of a line that doesn't exist.
inline constexpr int nowhere = std::numeric_limits<int>::min();

template <int N>
TREADLE_DEVICE Lanes<int, N> offsets_of(const SmallAxes& axes, const Lanes<int, N>& lines) {
  Lanes<int, N> offsets = axes.offsets<N>([&](int i) { return lines[i]; });
  unrolled<N>([&](int i) { offsets[i] = lines[i] < 0 ? nowhere : offsets[i]; });
  return offsets;
}

/// From the bits as they were read to those of floats.
TREADLE_DEVICE void widen_bias(Lanes<std::uint32_t, usual_run>& bias, DType type) {
  if (type == DType::bf16) unrolled<usual_run>([&](int i) { bias[i] <<= 16; });
  if (type != DType::f16) return;
  unrolled<usual_run>([&](int i) {
    bias[i] = __float_as_uint(
        static_cast<float>(__builtin_bit_cast(half, static_cast<std::uint16_t>(bias[i]))));
  });
}

/// Adds, or multiplies by, the values `y` of the step's 16-bit tensor.
TREADLE_DEVICE void combine(const TileStep& step, const Raw<2, chunk_sums>& y, ChunkValues& x) {
  const Formula& f = step.formula;
  with_type_of_size<2>(step.type, [&](auto type) {
    // Widening all of them first would take too many registers.
    const auto wide = [&](int i) {
      return static_cast<float>(__builtin_bit_cast(typename decltype(type)::type, y.get(i)));
    };
    if (f.action == Action::binary && f.binary == BinaryAlg::mul) {
      unrolled<chunk_sums>([&](int i) { x[i] *= wide(i); });
    } else {
      unrolled<chunk_sums>([&](int i) { x[i] = fma(wide(i), f.alpha, x[i]); });
    }
  });
}

/// x * logistic(x * slope), within a few last places down to the subnormal numbers. That is less
/// than the error that the sum x brings along.
TREADLE_DEVICE float times_logistic(float x, float slope) {
  constexpr float small = 0x1p-32F;
  const float root = quick_exp2(x * (slope * (-0.5F * log2_e)));
  const float gate = quick_reciprocal(fma(root, root * small, small));
  return gate == 0 ? 0 : x * (gate * small);
}

TREADLE_DEVICE void activate(const Formula& f, ChunkValues& x) {
  using A = EltwiseAlg;
  const auto apply = [&](const auto& function) {
    unrolled<chunk_sums>([&](int i) { x[i] = function(x[i]); });
  };
  if (f.eltwise == A::relu && f.alpha == 0) {
    apply([](float v) { return at_least(v, 0.0F); });
  } else if (f.eltwise == A::gelu_erf) {
    apply([](float v) { return eltwise<A::gelu_erf, false>(v, 0.0F, 0.0F); });
  } else if (f.eltwise == A::swish) {
    apply([&](float v) { return times_logistic(v, f.alpha); });
  } else if (f.eltwise == A::gelu_tanh) {
    apply([](float v) { return times_logistic(v, fma(v * v, gelu_cubic, gelu_linear)); });
  } else if (f.eltwise == A::relu) {
    apply([&](float v) { return v > 0 ? v : v * f.alpha; });
  } else if (f.eltwise == A::hardswish) {
    apply([&](float v) { return eltwise<A::hardswish, false>(v, f.alpha, f.beta); });
  } else {
    apply([&](float v) { return clamp(v, f.alpha, f.beta); });
  }
}

}  // namespace treadle::detail::gpu::tensor
