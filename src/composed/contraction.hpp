#pragma once

#include "core/contraction_problem.hpp"

namespace treadle::detail::composed {

Answer plan_contraction(const Planner& planner, const ContractionProblem& problem);

}  // namespace treadle::detail::composed
