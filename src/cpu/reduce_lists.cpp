// The CPU's lists for the primitives that reduce.

#include "composed/composed.hpp"
#include "core/norm_problem.hpp"
#include "cpu/lists.hpp"

namespace treadle::detail::cpu {

Answer plan_group_norm(const Planner& planner, const GroupNormProblem& problem);
Answer plan_group_norm_backward(const Planner& planner, const GroupNormBackwardProblem& problem);

namespace {

constexpr Entry<GroupNormProblem> group_norm_list[] = {
    {"norm", plan_group_norm},
    {"composed", composed::plan_group_norm},
};
constexpr Entry<GroupNormBackwardProblem> group_norm_backward_list[] = {
    {"norm", plan_group_norm_backward},
    {"composed", composed::plan_group_norm_backward},
};

}  // namespace

void add_reduce_lists(Lists& lists) {
  lists.add(group_norm_list);
  lists.add(group_norm_backward_list);
}

}  // namespace treadle::detail::cpu
