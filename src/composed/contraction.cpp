#include "composed/contraction.hpp"

#include "composed/sequence.hpp"

namespace treadle::detail::composed {
namespace {

using Form = ContractionProblem::Form;

Step step_on(const Composer& composer, Formula formula, int slot) {
  return {formula, {.slot = slot, .type = composer.tensors()[slot].desc.dtype()}};
}

/// The factor as `wanted`, with its zero point and its scale worked in.
Factor stage(Composer& composer, const Factor& factor, const TensorDesc& wanted) {
  Chain chain;
  for (const auto& [slot, alg] :
       {std::pair(factor.zero_point, BinaryAlg::sub), std::pair(factor.scale, BinaryAlg::mul)}) {
    if (slot >= 0)
      chain.push_back(step_on(composer, {.action = Action::binary, .binary = alg}, slot));
  }
  if (chain.empty() && composer.tensors()[factor.slot].desc == wanted) return factor;
  const int copy = composer.temporary(wanted);
  composer.finish(factor.slot, copy, chain);
  return {copy};
}

}  // namespace

Answer plan_contraction(const Planner& planner, const ContractionProblem& problem) {
  Composer composer(planner, problem.tensors);
  const DType sum_type = problem.is_integer() ? DType::s32 : DType::f32;
  const auto plain = [&](int slot, DType type) {
    if (slot == problem.weight_axes().slot) return problem.packed_weights({}, type);
    return TensorDesc(problem.desc(slot).dims(), type,
                      problem.form == Form::matmul ? Layout::row_major : Layout::channels_last);
  };
  const auto plain_factor = [&](const Factor& factor) {
    const TensorDesc& desc = problem.desc(factor.slot);
    const bool is_quantized = factor.scale >= 0 || factor.zero_point >= 0;
    // Kernels take any strides, but are far faster on small groups with channels last.
    const bool stays = !is_quantized && desc.blocks().empty() && problem.groups == 1;
    return stage(composer, factor,
                 stays ? desc : plain(factor.slot, is_quantized ? sum_type : desc.dtype()));
  };

  ContractionProblem core = problem;
  core.a = plain_factor(problem.a);
  core.b = plain_factor(problem.b);
  core.dst = composer.temporary(plain(problem.dst, sum_type));
  core.chain.clear();
  // Scaled integers are staged as f32, which is no leave to round them.
  if (is_integer(problem.desc(problem.a.slot).dtype()) &&
      is_integer(problem.desc(problem.b.slot).dtype())) {
    core.math = MathMode::strict;
  }
  if (problem.sums >= 0) {
    core.summed = problem.summed == problem.a.slot ? core.a.slot : core.b.slot;
    core.sums = composer.temporary(TensorDesc(problem.desc(problem.sums).dims(), DType::f32));
  }
  core.tensors.assign(composer.tensors().begin(), composer.tensors().end());
  // The core would come back here if the caller excluded every kernel.
  composer.add(core, "composed");

  Chain chain{step_on(composer, {.action = Action::load}, core.dst)};
  chain.insert(chain.end(), problem.chain.begin(), problem.chain.end());
  composer.add(MapProblem(composer.tensors(), problem.dst, std::move(chain), problem.exact));
  if (problem.sums >= 0) composer.finish(core.sums, problem.sums);
  return composer.answer();
}

}  // namespace treadle::detail::composed
