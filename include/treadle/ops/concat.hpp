#pragma once

#include <vector>

#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// dst = the sources, one after another along `axis`. Their types and layouts may differ.
struct TREADLE_API Concat {
  std::vector<TensorDesc>
      srcs{};        ///< 1 to `max_inputs` tensors whose shapes differ only on `axis`.
  TensorDesc dst{};  ///< Default: dense, with the first source's type and the largest's order.
  int axis = 1;
  PostOps post_ops{};
  std::vector<Quantization> src_quantizations{};  ///< One a source, or none.
  Quantization dst_quantization{};

  struct Args {
    std::vector<const void*> srcs{};
    void* dst = nullptr;
    PostOpOperands post_ops{};
    std::vector<QuantizationArgs> src_quantizations{};  ///< One a source, or none.
    QuantizationArgs dst_quantization{};
  };
};

}  // namespace treadle
