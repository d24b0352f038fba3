#pragma once

#include "treadle/functions.hpp"
#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// dst = alg(src0, src1). A comparison gives 1 or 0; select gives condition != 0 ? src0 : src1.
/// All tensors have one rank, and every input broadcasts along its axes of size 1.
struct TREADLE_API Binary {
  TensorDesc src0{};
  TensorDesc src1{};
  TensorDesc dst{};  ///< Default: dense, with src0's type and the larger source's order of axes.
  BinaryAlg alg = BinaryAlg::add;
  TensorDesc condition{};  ///< For select.
  PostOps post_ops{};
  Quantization src0_quantization{};
  Quantization src1_quantization{};
  Quantization dst_quantization{};

  struct Args {
    const void* src0 = nullptr;
    const void* src1 = nullptr;
    void* dst = nullptr;
    const void* condition = nullptr;
    PostOpOperands post_ops{};
    QuantizationArgs src0_quantization{};
    QuantizationArgs src1_quantization{};
    QuantizationArgs dst_quantization{};
  };
};

}  // namespace treadle
