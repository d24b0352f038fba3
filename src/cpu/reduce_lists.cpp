// The CPU's lists for the primitives that reduce.

#include "composed/composed.hpp"
#include "core/norm_problem.hpp"
#include "cpu/lists.hpp"

namespace treadle::detail::cpu {

Answer plan_group_norm_rows(const Planner& planner, const GroupNormProblem& problem);
Answer plan_group_norm_rows(const Planner& planner, const GroupNormBackwardProblem& problem);
Answer plan_group_norm(const Planner& planner, const GroupNormProblem& problem);
Answer plan_group_norm_backward(const Planner& planner, const GroupNormBackwardProblem& problem);
Answer plan_lines(const Planner& planner, const LineProblem& problem);
Answer plan_whole_lines(const Planner& planner, const LineProblem& problem);

namespace {

constexpr Entry<LineProblem> line_list[] = {
    {"lines", plan_lines},
    {"integers", plan_whole_lines},
    {"composed", composed::plan_lines},
};
constexpr Entry<GroupNormProblem> group_norm_list[] = {
    {"rows", plan_group_norm_rows},
    {"norm", plan_group_norm},
    {"composed", composed::plan_group_norm},
};
constexpr Entry<GroupNormBackwardProblem> group_norm_backward_list[] = {
    {"rows", plan_group_norm_rows},
    {"norm", plan_group_norm_backward},
    {"composed", composed::plan_group_norm_backward},
};

}  // namespace

void add_reduce_lists(Lists& lists) {
  lists.add(line_list);
  lists.add(group_norm_list);
  lists.add(group_norm_backward_list);
}

}  // namespace treadle::detail::cpu
