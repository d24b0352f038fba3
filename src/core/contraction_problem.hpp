#pragma once

#include <array>
#include <cstdint>

#include "core/device.hpp"
#include "core/program.hpp"
#include "treadle/math_mode.hpp"

namespace treadle::detail {

/// One of the two tensors that are multiplied, by its slots. Its element q stands for scale *
/// (q - zero_point). A scale that can wait until after the sum is in the chain instead.
struct Factor {
  int slot = -1;
  int scale = -1;
  int zero_point = -1;
};

/// A convolution's window along one axis: position y of the narrow tensor and tap k meet position
/// y * stride + k * dilation - padding of the wide one.
struct Slide {
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;
};

/// What matmul, inner product, convolution, deconvolution and their gradients come down to: dst is
/// `chain` of sums of products of `a` and `b`. Tensors keep their axes here, so that a composed
/// plan can copy any of them; kernels take the strided loops of "core/product.hpp".
struct ContractionProblem {
  enum class Form : std::uint8_t {
    matmul,
    gather,   ///< a is wide, b the weights, dst narrow: a convolution.
    scatter,  ///< a is narrow, b the weights, dst wide: its transpose.
    weights,  ///< a is wide, b narrow, and dst has the weights' shape.
  };

  /// The call's, with the bias and the chain's scales shaped so as to broadcast to dst.
  Arguments tensors;
  Form form = Form::matmul;
  Factor a{};
  Factor b{};
  int dst = -1;
  Chain chain{};
  /// The chain is empty or the bias alone, so integers must stay exact through it.
  bool exact = true;
  MathMode math = MathMode::strict;

  /// By spatial axis. A tensor that lacks these axes has size 1 along them.
  std::array<Slide, 3> window{};
  std::int64_t groups = 1;
  /// The weights' first axis of channels is a's, not their second.
  bool swapped = false;
  /// A bias's gradient: the tensor `sums` gets the sum of each channel of `summed`.
  int summed = -1;
  int sums = -1;

  const TensorDesc& desc(int slot) const { return tensors[slot].desc; }
  /// Whether the sums are of s32.
  bool is_integer() const;

  /// Where a role is among the axes of the tensor that has the weights' shape.
  struct WeightAxes {
    int slot;
    int group;  ///< -1 if groups share axis 0 with the channels.
    int a;      ///< a's channels, or a matmul's terms.
    int other;
    int first_tap;
  };
  WeightAxes weight_axes() const;
  /// In one group: a's channels, and those of the other tensor.
  std::int64_t a_channels() const;
  std::int64_t other_channels() const;
  /// Each channel is a group of its own.
  bool is_depthwise() const { return groups > 1 && a_channels() == 1 && other_channels() == 1; }

  /// The weights' shape in a layout that suits the kernels. It is plain if `packing` would cut
  /// across groups.
  TensorDesc packed_weights(Packing packing, DType type) const;
};

/// For benchmarks: `operations` multiplications and additions on data that is at hand, in the
/// arithmetic that the engine's kernels use for factors of these types.
struct PeakProblem {
  DType a;
  DType b;
  std::int64_t operations;
};

}  // namespace treadle::detail
