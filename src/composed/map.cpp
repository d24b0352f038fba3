#include "composed/composed.hpp"
#include "composed/sequence.hpp"

namespace treadle::detail::composed {
namespace {

/// Shuffles between plain layouts, and runs the rest of the chain afterwards.
Answer plan_shuffle(const Planner& planner, const MapProblem& problem) {
  if (problem.obstacle == nullptr) return "it needs no temporary";
  Composer composer(planner, problem.tensors);
  Step load = problem.chain[0];
  const TensorDesc& src = problem.tensors[load.operand.slot].desc;
  const bool blocked = !src.blocks().empty();
  const TensorDesc plain = blocked ? TensorDesc(src.dims(), src.dtype()) : src.dense(src.dtype());
  if (blocked) load.operand.slot = composer.stage(load.operand.slot, plain);
  const int shuffled = composer.temporary(plain);
  composer.add(MapProblem(composer.tensors(), shuffled, {load}, true, {}, -1, problem.shuffle));
  composer.finish(shuffled, problem.dst, {problem.chain.begin() + 1, problem.chain.end()});
  return composer.answer();
}

}  // namespace

// Copies the blocked inputs to plain layouts. The blocks of one tensor alone are never an obstacle,
// so the parts don't come back here.
Answer plan_map(const Planner& planner, const MapProblem& problem) {
  if (problem.shuffle.axis >= 0) return plan_shuffle(planner, problem);
  const auto is_blocked = [&](int slot) { return !problem.tensors[slot].desc.blocks().empty(); };
  const auto is_blocked_input = [&](const Step& step) {
    return step.has_operand() && step.operand.slot != problem.dst && is_blocked(step.operand.slot);
  };
  const auto inputs = std::ranges::count_if(problem.chain, is_blocked_input);
  if (inputs + (is_blocked(problem.dst) ? 1 : 0) < 2) return "fewer than two tensors are blocked";

  Composer composer(planner, problem.tensors);
  Chain chain = problem.chain;
  for (Step& step : chain) {
    if (!is_blocked_input(step)) continue;
    const TensorDesc& desc = problem.tensors[step.operand.slot].desc;
    step.operand.slot = composer.stage(step.operand.slot, TensorDesc(desc.dims(), desc.dtype()));
  }
  composer.add(MapProblem(composer.tensors(), problem.dst, std::move(chain), problem.exact,
                          problem.conversion, problem.seed));
  return composer.answer();
}

}  // namespace treadle::detail::composed
