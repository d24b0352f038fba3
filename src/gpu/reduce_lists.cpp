// The GPU engines' lists for the primitives that reduce.

#include "composed/composed.hpp"
#include "gpu/lists.hpp"
#include "gpu/norm_tiling.hpp"

namespace treadle::detail::gpu {

Answer plan_group_norm(const Planner& planner, const GroupNormProblem& problem, NormScheme scheme);
Answer plan_group_norm(const Planner& planner, const GroupNormBackwardProblem& problem,
                       NormScheme scheme);

namespace {

template <NormScheme Scheme, class Problem>
Answer plan_group_norm_by(const Planner& planner, const Problem& problem) {
  return plan_group_norm(planner, problem, Scheme);
}

constexpr Entry<GroupNormProblem> group_norm_list[] = {
    {"resident", plan_group_norm_by<NormScheme::resident>},
    {"cluster", plan_group_norm_by<NormScheme::cluster>},
    {"split", plan_group_norm_by<NormScheme::split>},
    {"composed", composed::plan_group_norm},
};
constexpr Entry<GroupNormBackwardProblem> group_norm_backward_list[] = {
    {"resident", plan_group_norm_by<NormScheme::resident>},
    {"cluster", plan_group_norm_by<NormScheme::cluster>},
    {"split", plan_group_norm_by<NormScheme::split>},
    {"composed", composed::plan_group_norm_backward},
};

}  // namespace

void add_reduce_lists(Lists& lists) {
  lists.add(group_norm_list);
  lists.add(group_norm_backward_list);
}

}  // namespace treadle::detail::gpu
