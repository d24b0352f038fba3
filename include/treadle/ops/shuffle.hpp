#pragma once

#include <cstdint>

#include "treadle/post_ops.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// Cuts `axis` into groups of `group_size`, and lays out the first element of every group, then
/// the second, and so on: with n groups, dst[i * n + group] = src[group * group_size + i].
struct TREADLE_API Shuffle {
  TensorDesc src{};
  TensorDesc dst{};  ///< Default: dense, with the source's type and order.
  int axis = 1;
  std::int64_t group_size = 1;  ///< Divides the axis's size.
  PostOps post_ops{};

  struct Args {
    const void* src = nullptr;
    void* dst = nullptr;
    PostOpOperands post_ops{};
  };
};

/// The gradient of the `Shuffle` with this axis and group size, which is its inverse.
struct TREADLE_API ShuffleBackward {
  TensorDesc diff_dst{};
  TensorDesc diff_src{};  ///< Default: dense, with diff_dst's type and order.
  int axis = 1;
  std::int64_t group_size = 1;

  struct Args {
    const void* diff_dst = nullptr;
    void* diff_src = nullptr;
  };
};

}  // namespace treadle
