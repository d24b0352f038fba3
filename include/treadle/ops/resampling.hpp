#pragma once

#include <cstdint>

#include "treadle/post_ops.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

enum class ResamplingAlg : std::uint8_t { nearest, linear };

/// Where position o of an axis of dst lies in the source, if the axis has the sizes `in` and `out`.
enum class Coordinates : std::uint8_t {
  half_pixel,     ///< (o + 1/2) * in / out - 1/2. Nearest rounds halves up.
  align_corners,  ///< o * (in - 1) / (out - 1), or 0 if out is 1. Nearest rounds halves up.
  asymmetric,     ///< o * in / out. Nearest rounds down, as PyTorch's "nearest" does.
};

/// Resizes the spatial axes. Tensors are batch, channels and 0 to 3 spatial axes.
struct TREADLE_API Resampling {
  TensorDesc src{};
  TensorDesc dst{};  ///< Default: dense, of `size`, with the source's type and order of axes.
  Dims size{};       ///< Of dst's spatial axes. Needed only if dst is left out.
  ResamplingAlg alg = ResamplingAlg::nearest;
  Coordinates coordinates = Coordinates::half_pixel;
  PostOps post_ops{};

  struct Args {
    const void* src = nullptr;
    void* dst = nullptr;
    PostOpOperands post_ops{};
  };
};

/// The gradient of `Resampling`, without its post-ops.
struct TREADLE_API ResamplingBackward {
  TensorDesc diff_src{};  ///< Must be given.
  TensorDesc diff_dst{};  ///< Default: dense, of `size`, with diff_src's type and order of axes.
  Dims size{};            ///< Of diff_dst's spatial axes. Needed only if diff_dst is left out.
  ResamplingAlg alg = ResamplingAlg::nearest;
  Coordinates coordinates = Coordinates::half_pixel;

  struct Args {
    const void* diff_dst = nullptr;
    void* diff_src = nullptr;
  };
};

}  // namespace treadle
