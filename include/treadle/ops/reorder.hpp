#pragma once

#include <cstdint>

#include "treadle/numeric/rounding.hpp"
#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// dst = src, in another layout, type or quantization. A plain copy keeps every bit, and a plain
/// conversion gives the bits of `convert`.
struct TREADLE_API Reorder {
  TensorDesc src{};
  TensorDesc dst{};
  PostOps post_ops{};
  Quantization src_quantization{};
  Quantization dst_quantization{};
  Rounding rounding = Rounding::nearest_even;
  Overflow overflow = Overflow::standard;  ///< Integers saturate either way.

  struct Args {
    const void* src = nullptr;
    void* dst = nullptr;
    PostOpOperands post_ops{};
    QuantizationArgs src_quantization{};
    QuantizationArgs dst_quantization{};
    /// With Rounding::stochastic. It is in the engine's memory, so that a captured graph can be
    /// replayed with another.
    const std::uint64_t* seed = nullptr;
  };
};

}  // namespace treadle
