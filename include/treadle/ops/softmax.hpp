#pragma once

#include <cstdint>

#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// What softmax gives for a row whose every element is minus infinity.
enum class MaskedRows : std::uint8_t {
  nan,
  zero,  ///< And so log-softmax gives minus infinity.
};

/// dst = exp(src) / the sum of exp(src) along the axis, or the logarithm of that.
struct TREADLE_API Softmax {
  TensorDesc src{};
  TensorDesc dst{};  ///< Default: dense, with the source's type and order of axes.
  int axis = -1;     ///< A negative one counts from the end.
  bool log = false;
  MaskedRows masked_rows = MaskedRows::nan;
  PostOps post_ops{};
  /// One scale for the tensor at most. As in oneDNN, it multiplies the result.
  Quantization src_quantization{};
  Quantization dst_quantization{};

  struct Args {
    const void* src = nullptr;
    void* dst = nullptr;
    PostOpOperands post_ops{};
    QuantizationArgs src_quantization{};
    QuantizationArgs dst_quantization{};
  };
};

/// The gradient of `Softmax`, from its result, without its post-ops.
struct TREADLE_API SoftmaxBackward {
  TensorDesc dst{};
  TensorDesc diff_dst{};  ///< Default: dense, with dst's type and order of axes.
  TensorDesc diff_src{};  ///< The same default.
  int axis = -1;
  bool log = false;

  struct Args {
    const void* dst = nullptr;
    const void* diff_dst = nullptr;
    void* diff_src = nullptr;
  };
};

}  // namespace treadle
