#pragma once

// The commonest chains that end in s8 or u8, each as a single loop from tensor to tensor.

#include <cstdint>
#include <optional>

#include "treadle/dtype.hpp"

namespace treadle::detail::cpu {

/// dst = max(x + y or x * y, floor) / scale + zero point, where each source is first dequantized.
/// These are the steps of the chain in their order, so the results have the same bits.
struct QuantizedRun {
  struct Quantization {
    float zero_point = 0;
    float scale = 1;
  };

  const void* x;
  const void* y;
  void* dst;
  Quantization of_x;
  Quantization of_y;
  Quantization of_dst;
  std::int64_t count;
  float floor;
  bool multiplies;
  bool is_signed;  ///< The destination.
  bool streams;    ///< Store past the cache. `dst` is then aligned to a cache line.
};

using QuantizedKernel = void (*)(const QuantizedRun& run);

/// Null if there is none for these sources. `target` is one of Highway's.
QuantizedKernel quantized_kernel(std::int64_t target, DType x, std::optional<DType> y);

}  // namespace treadle::detail::cpu
