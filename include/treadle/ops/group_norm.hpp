#pragma once

#include <cstdint>

#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"
#include "treadle/statistics.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// dst = scale[c] * (src - mean[n, g]) / sqrt(variance[n, g] + epsilon) + shift[c], where g is the
/// group of channel c. Tensors are batch, channels and 0 to 3 spatial axes. Statistics are dense
/// f32, batch by groups.
struct TREADLE_API GroupNorm {
  TensorDesc src{};
  TensorDesc dst{};  ///< Default: dense, with the source's type and order of axes.
  std::int64_t groups = 1;
  float epsilon = 1e-5F;
  Statistics statistics = Statistics::computed;
  DType parameter_type = DType::f32;  ///< Of scale and shift: f32, bf16 or f16.
  PostOps post_ops{};
  /// One scale for the tensor at most. As in oneDNN, it multiplies the normalized value.
  Quantization src_quantization{};
  Quantization dst_quantization{};

  struct Args {
    const void* src = nullptr;
    const void* scale = nullptr;  ///< Optional.
    const void* shift = nullptr;  ///< Optional.
    void* dst = nullptr;
    float* mean = nullptr;                     ///< Optional: receives the computed mean.
    float* variance = nullptr;                 ///< Optional: receives the computed variance.
    const float* supplied_mean = nullptr;      ///< With Statistics::supplied.
    const float* supplied_variance = nullptr;  ///< With Statistics::supplied.
    PostOpOperands post_ops{};
    QuantizationArgs src_quantization{};
    QuantizationArgs dst_quantization{};
  };
};

/// The gradients of `GroupNorm`, without its post-ops.
struct TREADLE_API GroupNormBackward {
  TensorDesc src{};
  TensorDesc diff_dst{};  ///< Default: dense, with the source's type and order of axes.
  TensorDesc diff_src{};  ///< The same default.
  std::int64_t groups = 1;
  float epsilon = 1e-5F;
  /// As in the forward pass: supplied statistics are constants, so no gradient flows through them.
  Statistics statistics = Statistics::computed;
  DType parameter_type = DType::f32;  ///< Of scale and of the two parameters' gradients.

  struct Args {
    const void* src = nullptr;
    const void* scale = nullptr;  ///< Optional.
    const float* mean = nullptr;
    const float* variance = nullptr;
    const void* diff_dst = nullptr;
    void* diff_src = nullptr;
    void* diff_scale = nullptr;  ///< Optional.
    void* diff_shift = nullptr;  ///< Optional.
  };
};

}  // namespace treadle
