// The CPU's lists for the primitives that gather windows.

#include "composed/window.hpp"
#include "cpu/lists.hpp"

namespace treadle::detail::cpu {

Answer plan_raw_window(const Planner& planner, const WindowProblem& problem);
Answer plan_global_window(const Planner& planner, const WindowProblem& problem);
Answer plan_resampled_rows(const Planner& planner, const WindowProblem& problem);
Answer plan_tiled_window(const Planner& planner, const WindowProblem& problem);
Answer plan_general_window(const Planner& planner, const WindowProblem& problem);
Answer plan_short_lrn(const Planner& planner, const LrnProblem& problem);
Answer plan_tiled_lrn(const Planner& planner, const LrnProblem& problem);
Answer plan_general_lrn(const Planner& planner, const LrnProblem& problem);

namespace {

constexpr Entry<WindowProblem> window_list[] = {
    {"raw", plan_raw_window},         {"global", plan_global_window},
    {"rows", plan_resampled_rows},    {"tiled", plan_tiled_window},
    {"general", plan_general_window}, {"composed", composed::plan_window},
};
constexpr Entry<LrnProblem> lrn_list[] = {
    {"short", plan_short_lrn},
    {"tiled", plan_tiled_lrn},
    {"general", plan_general_lrn},
    {"composed", composed::plan_lrn},
};

}  // namespace

void add_window_lists(Lists& lists) {
  lists.add(window_list);
  lists.add(lrn_list);
}

}  // namespace treadle::detail::cpu
