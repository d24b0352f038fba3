#pragma once

#include <cstdint>

#include "treadle/post_ops.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

enum class PoolingAlg : std::uint8_t {
  max,
  average,               ///< Over the window's elements that lie in the source.
  average_with_padding,  ///< Padding counts, as zeros.
};

/// Each element of dst is the largest or the mean of a window of src. Tensors are batch, channels
/// and 0 to 3 spatial axes. Each `Dims` has one value for each spatial axis, or none for the
/// default.
struct TREADLE_API Pooling {
  TensorDesc src{};
  TensorDesc dst{};  ///< Default: dense, with the source's type and order of axes.
  PoolingAlg alg = PoolingAlg::max;
  /// Default: adaptive windows, which share each axis out among dst's positions. With dst left out
  /// as well, that is global pooling. Adaptive windows take none of the next five members.
  Dims kernel{};
  Dims strides{};        ///< Default: 1.
  Dims dilations{};      ///< Default: 1, a dense window.
  Dims padding_begin{};  ///< Default: 0. Negative padding crops.
  Dims padding_end{};    ///< Default: 0.
  /// Adds a last window that hangs over the end, unless it would start past the source.
  bool ceil_mode = false;
  /// For max: also writes where in its window each result was, which the backward pass needs.
  bool save_indices = false;
  /// Of dst's shape, u8 or s32. Default: laid out like dst, and u8 for up to 256 elements a window.
  TensorDesc indices{};
  PostOps post_ops{};

  struct Args {
    const void* src = nullptr;
    void* dst = nullptr;
    void* indices = nullptr;  ///< With `save_indices`.
    PostOpOperands post_ops{};
  };
};

/// The gradient of `Pooling`, without its post-ops.
struct TREADLE_API PoolingBackward {
  TensorDesc diff_src{};  ///< Must be given, since diff_dst's shape does not determine it.
  TensorDesc diff_dst{};  ///< Default: dense, with diff_src's type and order of axes.
  PoolingAlg alg = PoolingAlg::max;
  Dims kernel{};
  Dims strides{};
  Dims dilations{};
  Dims padding_begin{};
  Dims padding_end{};
  bool ceil_mode = false;
  TensorDesc indices{};  ///< For max. The default is the forward pass's, laid out like diff_dst.

  struct Args {
    const void* diff_dst = nullptr;
    const void* indices = nullptr;  ///< For max.
    void* diff_src = nullptr;
  };
};

}  // namespace treadle
