#pragma once

#include "gpu/kernels/gpu.hpp"
#include "gpu/tensor_cores.hpp"

namespace treadle::detail::gpu {

/// All that planning knows of an NVIDIA GPU. `adopt_engine` makes a cuda engine of them, which
/// needs no GPU and serves only to ask the lists.
struct NvidiaFacts {
  DeviceFacts common;
  tensor::Facts tensor;
};

}  // namespace treadle::detail::gpu
