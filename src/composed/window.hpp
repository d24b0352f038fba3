#pragma once

#include "core/implementation.hpp"
#include "core/window_problem.hpp"

namespace treadle::detail::composed {

Answer plan_window(const Planner& planner, const WindowProblem& problem);
Answer plan_lrn(const Planner& planner, const LrnProblem& problem);

}  // namespace treadle::detail::composed
