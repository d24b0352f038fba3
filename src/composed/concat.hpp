#pragma once

#include "core/concat_problem.hpp"
#include "core/implementation.hpp"

namespace treadle::detail::composed {

/// A map from each input to its part of the destination.
Answer plan_concat_parts(const Planner& planner, const ConcatProblem& problem);
/// A concat into a plain temporary, then a map.
Answer plan_concat(const Planner& planner, const ConcatProblem& problem);

}  // namespace treadle::detail::composed
