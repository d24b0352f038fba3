#pragma once

#include "treadle/post_ops.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// dst = src > 0 ? src : src * slope. The slope has the source's rank, and broadcasts along its
/// axes of size 1.
struct TREADLE_API PRelu {
  TensorDesc src{};
  TensorDesc slope{};
  TensorDesc dst{};  ///< Default: dense, with the source's type and order of axes.
  PostOps post_ops{};

  struct Args {
    const void* src = nullptr;
    const void* slope = nullptr;
    void* dst = nullptr;
    PostOpOperands post_ops{};
  };
};

/// The gradients of `PRelu`, without its post-ops.
struct TREADLE_API PReluBackward {
  TensorDesc src{};
  TensorDesc slope{};
  TensorDesc diff_dst{};    ///< Default: dense, with the source's type and order of axes.
  TensorDesc diff_src{};    ///< The same default.
  TensorDesc diff_slope{};  ///< Default: dense, with the slope's type and order of axes.

  struct Args {
    const void* src = nullptr;
    const void* slope = nullptr;
    const void* diff_dst = nullptr;
    void* diff_src = nullptr;
    void* diff_slope = nullptr;  ///< Optional.
  };
};

}  // namespace treadle
