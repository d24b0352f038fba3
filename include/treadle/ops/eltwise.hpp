#pragma once

#include "treadle/functions.hpp"
#include "treadle/post_ops.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// dst = function(src)
struct TREADLE_API Eltwise {
  TensorDesc src{};
  TensorDesc dst{};  ///< Default: dense, with the source's type and order of axes.
  Activation function{};
  PostOps post_ops{};

  struct Args {
    const void* src = nullptr;
    void* dst = nullptr;
    PostOpOperands post_ops{};
  };
};

/// diff_src = diff_dst * function'(src). Give either `src` or `dst` of the forward pass; `dst`
/// serves for clip_v2, elu, exp, logistic, relu, sqrt and tanh.
struct TREADLE_API EltwiseBackward {
  TensorDesc src{};
  TensorDesc dst{};
  TensorDesc diff_dst{};  ///< Default: dense, with the type and order of the one given above.
  TensorDesc diff_src{};  ///< The same default.
  Activation function{};

  struct Args {
    const void* src = nullptr;
    const void* dst = nullptr;
    const void* diff_dst = nullptr;
    void* diff_src = nullptr;
  };
};

}  // namespace treadle
