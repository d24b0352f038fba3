// The GPU engines' lists for the primitives that gather windows.

#include "composed/window.hpp"
#include "gpu/lists.hpp"

namespace treadle::detail::gpu {

Answer plan_global_window(const Planner& planner, const WindowProblem& problem);
Answer plan_sliding_window(const Planner& planner, const WindowProblem& problem);
Answer plan_direct_window(const Planner& planner, const WindowProblem& problem);
Answer plan_resampled_rows(const Planner& planner, const WindowProblem& problem);
Answer plan_staged_window(const Planner& planner, const WindowProblem& problem);
Answer plan_general_window(const Planner& planner, const WindowProblem& problem);
Answer plan_short_lrn(const Planner& planner, const LrnProblem& problem);
Answer plan_staged_lrn(const Planner& planner, const LrnProblem& problem);
Answer plan_general_lrn(const Planner& planner, const LrnProblem& problem);

namespace {

constexpr Entry<WindowProblem> window_list[] = {
    {"global", plan_global_window},      {"sliding", plan_sliding_window},
    {"direct", plan_direct_window},      {"rows", plan_resampled_rows},
    {"staged", plan_staged_window},      {"general", plan_general_window},
    {"composed", composed::plan_window},
};
constexpr Entry<LrnProblem> lrn_list[] = {
    {"short", plan_short_lrn},
    {"staged", plan_staged_lrn},
    {"general", plan_general_lrn},
    {"composed", composed::plan_lrn},
};

}  // namespace

void add_window_lists(Lists& lists) {
  lists.add(window_list);
  lists.add(lrn_list);
}

}  // namespace treadle::detail::gpu
