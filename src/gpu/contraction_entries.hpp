#pragma once

// The portable entries for contractions, which the cuda engine's longer list has too.

#include <functional>

#include "core/product.hpp"

namespace treadle::detail::gpu {

inline constexpr const char* long_chain = "its chain is too long for the kernel's arguments";

/// Runs the problem's products in turn, each as `plan` says. A bias's gradient needs no plan.
Answer plan_each_product(const Planner& planner, const ContractionProblem& problem,
                         const std::function<Answer(const Product&)>& plan);

Answer plan_depthwise(const Planner& planner, const ContractionProblem& problem);
Answer plan_gemm(const Planner& planner, const ContractionProblem& problem);
Answer plan_direct(const Planner& planner, const ContractionProblem& problem);

}  // namespace treadle::detail::gpu
