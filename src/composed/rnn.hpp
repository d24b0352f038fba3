#pragma once

#include <functional>

#include "core/rnn_problem.hpp"
#include "core/rnn_step.hpp"

namespace treadle::detail::composed {

/// An engine's own part in a recurrent network. The rest comes from its other lists.
struct RnnKernel {
  std::function<void(Queue& queue, const RnnStep& step)> run;
  /// It takes a step's factors, and not their sums.
  bool multiplies = false;
  /// The engine's products would widen 16-bit weights anew at each step.
  bool wants_f32_weights = false;
};

Answer plan_rnn(const Planner& planner, const RnnProblem& problem, const RnnKernel& kernel);

}  // namespace treadle::detail::composed
