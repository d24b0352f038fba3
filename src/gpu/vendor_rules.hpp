#pragma once

// The kinds of problem on which NVIDIA's libraries go before Treadle's own kernels.

#include "gpu/tensor_cores.hpp"

namespace treadle::detail::gpu::vendor {

bool prefers_cublaslt(const tensor::Facts& facts, const ContractionProblem& problem);
bool prefers_cudnn(const ContractionProblem& problem);

}  // namespace treadle::detail::gpu::vendor
