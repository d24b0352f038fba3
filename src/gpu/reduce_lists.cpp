// The GPU engines' lists for the primitives that reduce.

#include "composed/composed.hpp"
#include "gpu/kernels/gpu.hpp"
#include "gpu/lists.hpp"

namespace treadle::detail::gpu {

Answer plan_group_norm(const Planner& planner, const GroupNormProblem& problem, Sharing scheme);
Answer plan_group_norm(const Planner& planner, const GroupNormBackwardProblem& problem,
                       Sharing scheme);
Answer plan_group_norm_rows(const Planner& planner, const GroupNormProblem& problem);
Answer plan_group_norm_rows(const Planner& planner, const GroupNormBackwardProblem& problem);

using PlanLines = Answer(const Planner& planner, const LineProblem& problem,
                         const LineLayout& layout, Sharing sharing);
PlanLines plan_normalize, plan_norm_gradient, plan_softmax, plan_reduction;
Answer plan_fused_gradient(const Planner& planner, const LineProblem& problem);

namespace {

template <Sharing Way>
Answer plan_lines(const Planner& planner, const LineProblem& problem) {
  const LineLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  switch (problem.kind) {
    case LineKind::normalize: return plan_normalize(planner, problem, layout, Way);
    case LineKind::norm_gradient: return plan_norm_gradient(planner, problem, layout, Way);
    case LineKind::softmax:
    case LineKind::softmax_gradient: return plan_softmax(planner, problem, layout, Way);
    default: return plan_reduction(planner, problem, layout, Way);
  }
}

constexpr Entry<LineProblem> line_list[] = {
    {"fused", plan_fused_gradient},
    {"cluster", plan_lines<Sharing::cluster>},
    {"resident", plan_lines<Sharing::resident>},
    {"split", plan_lines<Sharing::split>},
    {"composed", composed::plan_lines},
};

template <Sharing Scheme, class Problem>
Answer plan_group_norm_by(const Planner& planner, const Problem& problem) {
  return plan_group_norm(planner, problem, Scheme);
}

constexpr Entry<GroupNormProblem> group_norm_list[] = {
    {"rows", plan_group_norm_rows},
    {"resident", plan_group_norm_by<Sharing::resident>},
    {"cluster", plan_group_norm_by<Sharing::cluster>},
    {"split", plan_group_norm_by<Sharing::split>},
    {"composed", composed::plan_group_norm},
};
constexpr Entry<GroupNormBackwardProblem> group_norm_backward_list[] = {
    {"rows", plan_group_norm_rows},
    {"resident", plan_group_norm_by<Sharing::resident>},
    {"cluster", plan_group_norm_by<Sharing::cluster>},
    {"split", plan_group_norm_by<Sharing::split>},
    {"composed", composed::plan_group_norm_backward},
};

}  // namespace

void add_reduce_lists(Lists& lists) {
  lists.add(line_list);
  lists.add(group_norm_list);
  lists.add(group_norm_backward_list);
}

}  // namespace treadle::detail::gpu
