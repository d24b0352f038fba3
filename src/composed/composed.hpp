#pragma once

// Implementations made of other list entries, for every engine.

#include "core/implementation.hpp"
#include "core/line_problem.hpp"
#include "core/map_problem.hpp"
#include "core/norm_problem.hpp"

namespace treadle::detail::composed {

Answer plan_map(const Planner& planner, const MapProblem& problem);
Answer plan_lines(const Planner& planner, const LineProblem& problem);
Answer plan_group_norm(const Planner& planner, const GroupNormProblem& problem);
Answer plan_group_norm_backward(const Planner& planner, const GroupNormBackwardProblem& problem);

}  // namespace treadle::detail::composed
