#pragma once

#include <cstdint>
#include <optional>

#include "treadle/math_mode.hpp"
#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// dst[..., m, n] = sum over k of src[..., m, k] * weights[..., k, n], plus the bias. The tensors
/// have one rank, of at least 2. Along the axes before the last two, a source of size 1 broadcasts.
/// Transpositions and leading dimensions are strides.
struct TREADLE_API Matmul {
  TensorDesc src{};
  TensorDesc weights{};  ///< With `TensorDesc::any`, the plan chooses a packed layout.
  TensorDesc bias{};     ///< Optional. Has the axis n alone, or broadcasts to dst.
  TensorDesc dst{};      ///< Default: row-major, of the source's type or, from 8 bits, f32.
  PostOps post_ops{};
  Quantization src_quantization{};
  Quantization weights_quantization{};
  Quantization dst_quantization{};
  MathMode math = MathMode::strict;
  /// Each call says how many rows it has. The descriptors then give a typical number, of at least
  /// 2. In a call, a tensor without gaps keeps its order of axes, and any other its strides.
  bool runtime_rows = false;

  struct Args {
    const void* src = nullptr;
    const void* weights = nullptr;
    const void* bias = nullptr;
    void* dst = nullptr;
    PostOpOperands post_ops{};
    QuantizationArgs src_quantization{};
    QuantizationArgs weights_quantization{};
    QuantizationArgs dst_quantization{};
    std::optional<std::int64_t> rows{};  ///< With `runtime_rows`.
  };
};

}  // namespace treadle
