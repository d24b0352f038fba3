#include <limits>
#include <vector>

#include "composed/composed.hpp"
#include "composed/sequence.hpp"

namespace treadle::detail::composed {
namespace {

/// A dense tensor with the kept axes outside the reduced ones, which the kernels always take.
TensorDesc in_rows(const Dims& dims, AxisMask reduced) {
  Dims strides = dims;
  std::int64_t stride = 1;
  for (const AxisMask part : {reduced, ~reduced}) {
    for (int axis = dims.size() - 1; axis >= 0; --axis) {
      if ((part & per_axis(axis)) == 0) continue;
      strides[axis] = stride;
      stride *= dims[axis];
    }
  }
  return TensorDesc::strided(dims, DType::f32, strides);
}

/// Copies the small tensors that the kernels can't take; and, with a `model`, the whole ones into
/// its layout, leaving the chain for the way back.
Answer compose(const Planner& planner, const LineProblem& problem, const TensorDesc* model) {
  Composer composer(planner, problem.tensors);
  LineProblem core = problem;
  struct Return {
    int from;
    int to;
  };
  std::vector<Return> returns;
  const bool reduces = problem.whole[LineSlots::dst] < 0;
  const int chained = reduces ? problem.target_outputs[0] : problem.whole[LineSlots::dst];
  const bool postpones = !problem.chain.empty() && (reduces || model != nullptr);
  const auto replace = [&](int& slot, const auto& wanted_as) {
    if (slot < 0) return;
    core.tensors = composer.tensors();
    const bool is_output = problem.tensors[slot].is_output();
    // Of the whole tensors, the kernels take integers in x alone.
    const bool widens =
        (slot == chained && postpones) ||
        (!reduces && slot != problem.whole[LineSlots::x] && is_integer(problem.desc(slot).dtype()));
    const TensorDesc wanted = wanted_as(slot, widens ? DType::f32 : problem.desc(slot).dtype());
    if (wanted == problem.desc(slot) && !widens) return;
    const int copy = is_output ? composer.temporary(wanted) : composer.stage(slot, wanted);
    if (is_output) returns.push_back({copy, slot});
    slot = copy;
  };
  if (model != nullptr) {
    for (int& slot : core.whole) replace(slot, [&](int, DType type) { return model->dense(type); });
  }
  const auto in_order = [&](int slot, DType type) { return core.in_order(slot, type); };
  for (int& slot : core.target_inputs) replace(slot, in_order);
  for (int& slot : core.target_outputs) replace(slot, in_order);
  if (composer.tensors().size() == problem.tensors.size()) return "there is nothing to copy";

  if (postpones) core.chain.clear();
  core.tensors = composer.tensors();
  composer.add(core, "composed");
  for (const auto [from, to] : returns) {
    composer.finish(from, to, to == chained && postpones ? problem.chain : Chain{});
  }
  return composer.answer();
}

/// What a reduction of no elements gives.
float of_nothing(const LineFormula& formula) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  switch (formula.alg) {
    case ReductionAlg::sum: return 0;
    case ReductionAlg::mean: return std::numeric_limits<float>::quiet_NaN();
    case ReductionAlg::min: return infinity;
    case ReductionAlg::max: return -infinity;
    case ReductionAlg::mul: return 1;
    case ReductionAlg::norm_lp_max:
    case ReductionAlg::norm_lp_sum: return formula.epsilon_root;
    default: return formula.epsilon;
  }
}

Answer compose_empty(const Planner& planner, const LineProblem& problem) {
  Composer composer(planner, problem.tensors);
  if (problem.whole[LineSlots::dst] < 0) {
    Chain chain{{}, {{.action = Action::eltwise, .eltwise = EltwiseAlg::linear}}};
    chain[1].beta = of_nothing(problem.formula);
    chain.insert(chain.end(), problem.chain.begin(), problem.chain.end());
    composer.add(MapProblem(problem.tensors, problem.target_outputs[0], chain, false));
    return composer.answer();
  }
  for (const auto& slots : {problem.target_outputs, problem.position_outputs}) {
    for (const int slot : slots) {
      if (slot >= 0) composer.clear(slot);
    }
  }
  return composer.answer();
}

}  // namespace

Answer plan_lines(const Planner& planner, const LineProblem& problem) {
  const TensorDesc& x = problem.desc(problem.whole[LineSlots::x]);
  if (x.elements() == 0) return compose_empty(planner, problem);
  if (Answer answer = compose(planner, problem, nullptr); answer.routine) return answer;
  const bool channels_last = !x.blocks().empty() && x.rank() > 2;
  const TensorDesc alike = channels_last ? TensorDesc(x.dims(), DType::f32, Layout::channels_last)
                           : x.blocks().empty() ? x
                                                : TensorDesc(x.dims(), DType::f32);
  if (Answer answer = compose(planner, problem, &alike); answer.routine) return answer;
  const TensorDesc rows = in_rows(x.dims(), problem.reduced);
  return compose(planner, problem, &rows);
}

}  // namespace treadle::detail::composed
