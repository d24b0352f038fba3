// The CPU's lists for the element-wise primitives.

#include "composed/composed.hpp"
#include "cpu/lists.hpp"

namespace treadle::detail::cpu {

Answer plan_copy(const Planner& planner, const MapProblem& problem);
Answer plan_map(const Planner& planner, const MapProblem& problem);

namespace {

constexpr Entry<MapProblem> map_list[] = {
    {"copy", plan_copy},
    {"map", plan_map},
    {"composed", composed::plan_map},
};

}  // namespace

void add_map_lists(Lists& lists) { lists.add(map_list); }

}  // namespace treadle::detail::cpu
