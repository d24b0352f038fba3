// The GPU engines' list for recurrent networks.

#include <algorithm>

#include "composed/rnn.hpp"
#include "gpu/lists.hpp"
#include "gpu/rnn_tiling.hpp"

namespace treadle::detail::gpu {
namespace {

Answer plan_with(const Planner& planner, const RnnProblem& problem, bool multiplies) {
  const auto run = [facts = facts_of(planner)](Queue& queue, const RnnStep& step) {
    run_rnn_step(facts, queue, step);
  };
  return composed::plan_rnn(planner, problem, {.run = run, .multiplies = multiplies});
}

Answer plan_fused(const Planner& planner, const RnnProblem& problem) {
  const DType type = problem.factor_type();
  if (is_integer(type) || problem.tensors[RnnSlots::weights_iter].desc.dtype() != type) {
    return "src_layer and weights_iter are not of one floating-point type";
  }
  // The fused kernel's small tiles save a launch, but read the factors many times over.
  const double products = static_cast<double>(problem.directions() * problem.gates()) *
                          static_cast<double>(std::max<std::int64_t>(problem.batch, 8)) *
                          static_cast<double>(std::max<std::int64_t>(problem.hidden, 16)) *
                          static_cast<double>(std::max<std::int64_t>(problem.initial, 64));
  const bool has_tensor_cores = planner.device.kind == EngineKind::cuda &&
                                (type != DType::f32 || problem.math != MathMode::strict);
  const double most = has_tensor_cores ? 5e7 : 1.4e8;  // Where an H100 takes as long either way.
  if (products > most) return "its steps are large enough for a matmul";
  return plan_with(planner, problem, true);
}

Answer plan_steps(const Planner& planner, const RnnProblem& problem) {
  return plan_with(planner, problem, false);
}

constexpr Entry<RnnProblem> rnn_list[] = {{"fused", plan_fused}, {"steps", plan_steps}};

}  // namespace

void add_rnn_lists(Lists& lists) { lists.add(rnn_list); }

}  // namespace treadle::detail::gpu
