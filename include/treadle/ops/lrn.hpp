#pragma once

#include <cstdint>

#include "treadle/post_ops.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// Along which axes the window of a local response normalization lies.
enum class LrnAlg : std::uint8_t { across_channels, within_channel };

/// dst = src * (k + alpha / n * (the sum of src^2 over a window))^-beta, where n is `size` to the
/// power of the window's axes. Tensors are batch, channels and 0 to 3 spatial axes, of f32, bf16 or
/// f16.
struct TREADLE_API Lrn {
  TensorDesc src{};
  TensorDesc dst{};  ///< Default: dense, with the source's type and order of axes.
  LrnAlg alg = LrnAlg::across_channels;
  std::int64_t size = 5;  ///< The window reaches (size - 1) / 2 elements to either side.
  float alpha = 1e-4F;
  float beta = 0.75F;
  float k = 1;
  /// A window of even size reaches one element further back, as in PyTorch.
  bool full_window = false;
  PostOps post_ops{};

  struct Args {
    const void* src = nullptr;
    void* dst = nullptr;
    PostOpOperands post_ops{};
  };
};

/// The gradient of `Lrn`, without its post-ops.
struct TREADLE_API LrnBackward {
  TensorDesc src{};
  TensorDesc diff_dst{};  ///< Default: dense, with the source's type and order of axes.
  TensorDesc diff_src{};  ///< The same default.
  LrnAlg alg = LrnAlg::across_channels;
  std::int64_t size = 5;
  float alpha = 1e-4F;
  float beta = 0.75F;
  float k = 1;
  bool full_window = false;

  struct Args {
    const void* src = nullptr;
    const void* diff_dst = nullptr;
    void* diff_src = nullptr;
  };
};

}  // namespace treadle
