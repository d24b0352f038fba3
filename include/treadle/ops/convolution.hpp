#pragma once

#include <cstdint>

#include "treadle/math_mode.hpp"
#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// dst[n, o, y] = sum over i and k of src[n, i, y * stride + k * dilation - padding_begin] *
/// weights[o, i, k], plus bias[o], where i runs over the channels of o's group. Tensors are batch,
/// channels and 1 to 3 spatial axes. Weights are either (out, in / groups, kernel...) or (groups,
/// out / groups, in / groups, kernel...).
struct TREADLE_API Convolution {
  TensorDesc src{};
  TensorDesc weights{};  ///< With `TensorDesc::any`, the plan chooses a packed layout.
  TensorDesc bias{};     ///< Optional.
  TensorDesc dst{};  ///< Default: dense, with the source's order of axes and its type or, from 8
                     ///< bits, f32.
  // One value for each spatial axis, or none for the default.
  Dims strides{};           ///< Default: 1.
  Dims dilations{};         ///< Default: 1, which is dense.
  Dims padding_begin{};     ///< Default: 0. Negative padding crops.
  Dims padding_end{};       ///< The same.
  std::int64_t groups = 1;  ///< May be left at 1 if the weights have an axis of groups.
  PostOps post_ops{};
  Quantization src_quantization{};
  Quantization weights_quantization{};
  Quantization dst_quantization{};
  MathMode math = MathMode::strict;

  struct Args {
    const void* src = nullptr;
    const void* weights = nullptr;
    const void* bias = nullptr;
    void* dst = nullptr;
    PostOpOperands post_ops{};
    QuantizationArgs src_quantization{};
    QuantizationArgs weights_quantization{};
    QuantizationArgs dst_quantization{};
  };
};

/// The gradient of `Convolution`'s source.
struct TREADLE_API ConvolutionBackwardData {
  TensorDesc diff_src{};  ///< Default: the smallest that fits, dense and like diff_dst.
  TensorDesc weights{};   ///< As in the forward pass. `TensorDesc::any` may choose another layout.
  TensorDesc diff_dst{};
  Dims strides{};
  Dims dilations{};
  Dims padding_begin{};
  Dims padding_end{};
  std::int64_t groups = 1;
  MathMode math = MathMode::strict;

  struct Args {
    void* diff_src = nullptr;
    const void* weights = nullptr;
    const void* diff_dst = nullptr;
  };
};

/// The gradients of `Convolution`'s weights and bias.
struct TREADLE_API ConvolutionBackwardWeights {
  TensorDesc src{};
  TensorDesc diff_weights{};  ///< Its shape gives the kernel's.
  TensorDesc diff_bias{};     ///< Optional.
  TensorDesc diff_dst{};
  Dims strides{};
  Dims dilations{};
  Dims padding_begin{};
  Dims padding_end{};
  std::int64_t groups = 1;
  MathMode math = MathMode::strict;

  struct Args {
    const void* src = nullptr;
    void* diff_weights = nullptr;
    void* diff_bias = nullptr;
    const void* diff_dst = nullptr;
  };
};

}  // namespace treadle
