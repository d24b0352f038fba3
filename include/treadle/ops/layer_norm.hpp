#pragma once

#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"
#include "treadle/statistics.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// dst = scale * (x - mean) / sqrt(variance + epsilon) + shift, where x is src or src + residual,
/// and the statistics are over the last axes. Scale and shift are row-major over those axes.
struct TREADLE_API LayerNorm {
  TensorDesc src{};
  TensorDesc dst{};  ///< Default: dense, with the source's type and order of axes.
  float epsilon = 1e-5F;
  /// RMS normalization: there is no mean, and the variance is the mean of x squared.
  bool rms = false;
  int normalized_axes = 1;
  Statistics statistics = Statistics::computed;
  DType parameter_type = DType::f32;  ///< Of scale and shift: f32, bf16 or f16.
  TensorDesc residual{};              ///< Optional, with the source's shape.
  TensorDesc sum{};                   ///< With a residual. The same default as dst.
  /// Of the mean and of the variance: f32, with the axes that are not normalized. Default:
  /// row-major.
  TensorDesc moments{};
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
    const void* residual = nullptr;
    void* sum = nullptr;  ///< Optional: receives src + residual.
    PostOpOperands post_ops{};
    QuantizationArgs src_quantization{};
    QuantizationArgs dst_quantization{};
  };
};

/// The gradients of `LayerNorm`, without its post-ops. After a residual, `src` is the sum, and
/// `diff_src` the gradient of both its terms.
struct TREADLE_API LayerNormBackward {
  TensorDesc src{};
  TensorDesc diff_dst{};  ///< Default: dense, with the source's type and order of axes.
  TensorDesc diff_src{};  ///< The same default.
  float epsilon = 1e-5F;
  bool rms = false;
  int normalized_axes = 1;
  /// As in the forward pass: supplied statistics are constants, so no gradient flows through them.
  Statistics statistics = Statistics::computed;
  DType parameter_type = DType::f32;  ///< Of scale and of the two parameters' gradients.
  TensorDesc moments{};

  struct Args {
    const void* src = nullptr;
    const void* scale = nullptr;  ///< Optional.
    const float* mean = nullptr;  ///< Not with `rms`.
    const float* variance = nullptr;
    const void* diff_dst = nullptr;
    void* diff_src = nullptr;
    void* diff_scale = nullptr;  ///< Optional.
    void* diff_shift = nullptr;  ///< Optional.
  };
};

}  // namespace treadle
