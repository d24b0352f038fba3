#pragma once

// The kinds of problem on which NVIDIA's libraries go before Treadle's own kernels, as measured on
// an H100.

#include "gpu/tensor_cores.hpp"

namespace treadle::detail::gpu::vendor {

/// Whether the chain is a bias of dst's own type along its contiguous axis, which cuBLASLt adds.
bool has_bias_alone(const ContractionProblem& problem);

bool prefers_cublaslt(const ContractionProblem& problem);
bool prefers_cudnn(const tensor::Facts& facts, const ContractionProblem& problem);

}  // namespace treadle::detail::gpu::vendor
