#pragma once

// The entries for NVIDIA's tensor cores.

#include "gpu/cuda/device.hpp"

namespace treadle::detail::gpu::tensor {

/// Hopper's `wgmma`, fed by its copy engine.
Answer plan_wgmma(const Planner& planner, const ContractionProblem& problem);
/// `mma.sync`, fed by `cp.async`: any geometry, on sm_80 and later.
Answer plan_mma(const Planner& planner, const ContractionProblem& problem);
Answer plan_mma_product(const Facts& facts, const ContractionProblem& problem,
                        const Product& product);
/// A network's first layer.
Answer plan_few_channels(const Planner& planner, const ContractionProblem& problem);
/// Copies factors into layouts and types that the first two are fast on.
Answer plan_staged(const Planner& planner, const ContractionProblem& problem);

Answer plan_wgmma_peak(const Planner& planner, const PeakProblem& peak);
Answer plan_mma_peak(const Planner& planner, const PeakProblem& peak);

/// A routine that runs `aligned` if the tensors in `slots` are aligned to `unit_bytes` in the call,
/// and else what the entries that need no alignment make of the problem.
Answer if_aligned(const Planner& planner, const ContractionProblem& problem, Answer aligned,
                  std::vector<int> slots);

}  // namespace treadle::detail::gpu::tensor
