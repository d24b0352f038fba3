#include "composed/composed.hpp"
#include "composed/sequence.hpp"

namespace treadle::detail::composed {
namespace {

/// A dense tensor that the kernels take, as near to `desc` as can be.
TensorDesc plain(const TensorDesc& desc, DType type) {
  const bool last = !desc.blocks().empty() || std::abs(desc.strides()[1]) == 1;
  return {desc.dims(), type, last ? Layout::channels_last : Layout::channels_first};
}

/// The tensor itself, if it is as wanted, or else a copy.
int as(Composer& composer, int slot, const TensorDesc& wanted) {
  return composer.tensors()[slot].desc == wanted ? slot : composer.stage(slot, wanted);
}

// The core is a plain problem, which would come back here if the caller excluded every kernel.
template <class Problem>
void add_core(Composer& composer, Problem core) {
  core.tensors = composer.tensors();
  composer.add(core, "composed");
}

/// All that there is to do for an empty tensor.
Answer clear(Composer& composer, int first, int second) {
  composer.clear(first);
  composer.clear(second);
  return composer.answer();
}

}  // namespace

Answer plan_group_norm(const Planner& planner, const GroupNormProblem& problem) {
  Composer composer(planner, problem.tensors);
  const TensorDesc& src = problem.desc(problem.src);
  if (src.elements() == 0) return clear(composer, problem.mean, problem.variance);
  GroupNormProblem core = problem;
  core.src = as(composer, problem.src, plain(src, src.dtype()));
  core.dst = composer.temporary(plain(src, DType::f32));
  core.chain.clear();
  add_core(composer, core);
  composer.finish(core.dst, problem.dst, problem.chain);
  return composer.answer();
}

Answer plan_group_norm_backward(const Planner& planner, const GroupNormBackwardProblem& problem) {
  Composer composer(planner, problem.tensors);
  if (problem.positions == 0) return clear(composer, problem.diff_scale, problem.diff_shift);
  const TensorDesc wanted = plain(problem.desc(problem.src), DType::f32);
  GroupNormBackwardProblem core = problem;
  core.src = as(composer, problem.src, wanted);
  core.diff_dst = core.diff_src = composer.stage(problem.diff_dst, wanted);
  add_core(composer, core);
  composer.finish(core.diff_src, problem.diff_src);
  return composer.answer();
}

}  // namespace treadle::detail::composed
