#pragma once

#include "treadle/math_mode.hpp"
#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// dst[n, o] = sum over i and x of src[n, i, x] * weights[o, i, x], plus bias[o], where x stands
/// for 0 to 3 spatial axes.
struct TREADLE_API InnerProduct {
  TensorDesc src{};
  TensorDesc weights{};  ///< With `TensorDesc::any`, the plan chooses a packed layout.
  TensorDesc bias{};     ///< Optional.
  TensorDesc dst{};      ///< Default: row-major, of the source's type or, from 8 bits, f32.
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

/// The gradient of `InnerProduct`'s source.
struct TREADLE_API InnerProductBackwardData {
  TensorDesc diff_src{};  ///< Default: dense, with diff_dst's type.
  TensorDesc weights{};   ///< As in the forward pass. `TensorDesc::any` may choose another layout.
  TensorDesc diff_dst{};
  MathMode math = MathMode::strict;

  struct Args {
    void* diff_src = nullptr;
    const void* weights = nullptr;
    const void* diff_dst = nullptr;
  };
};

/// The gradients of `InnerProduct`'s weights and bias.
struct TREADLE_API InnerProductBackwardWeights {
  TensorDesc src{};
  TensorDesc diff_weights{};  ///< Default: dense, with the source's type and order of axes.
  TensorDesc diff_bias{};     ///< Optional.
  TensorDesc diff_dst{};
  MathMode math = MathMode::strict;

  struct Args {
    const void* src = nullptr;
    void* diff_weights = nullptr;
    void* diff_bias = nullptr;
    const void* diff_dst = nullptr;
  };
};

}  // namespace treadle
