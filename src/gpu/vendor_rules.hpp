#pragma once

// The kinds of problem on which NVIDIA's libraries go before Treadle's own kernels, as measured on
// an H100.

#include "gpu/tensor_cores.hpp"

namespace treadle::detail::gpu::vendor {

/// Whether the chain is a bias of dst's own type along its contiguous axis, which cuBLASLt adds.
bool has_bias_alone(const ContractionProblem& problem);

bool prefers_cublaslt(const ContractionProblem& problem);
/// Whether cuBLASLt's tiles of 128 by 128, with the terms in twice as many parts, beat its tiles of
/// 128 by 64 in `parts`.
bool prefers_square_tiles(const tensor::Facts& facts, const Product& product, int parts);
bool prefers_cudnn(const ContractionProblem& problem);

}  // namespace treadle::detail::gpu::vendor
