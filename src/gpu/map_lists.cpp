// The GPU engines' lists for the element-wise primitives.

#include "composed/composed.hpp"
#include "gpu/lists.hpp"

namespace treadle::detail::gpu {

Answer plan_convert(const Planner& planner, const MapProblem& problem);
Answer plan_transpose(const Planner& planner, const MapProblem& problem);
Answer plan_sum(const Planner& planner, const MapProblem& problem);
Answer plan_pointwise(const Planner& planner, const MapProblem& problem);
Answer plan_map(const Planner& planner, const MapProblem& problem);

namespace {

constexpr Entry<MapProblem> map_list[] = {
    {"convert", plan_convert}, {"transpose", plan_transpose},
    {"sum", plan_sum},         {"pointwise", plan_pointwise},
    {"map", plan_map},         {"composed", composed::plan_map},
};

}  // namespace

void add_map_lists(Lists& lists) { lists.add(map_list); }

}  // namespace treadle::detail::gpu
