// The CPU's lists for the element-wise primitives, shuffle and concat.

#include "composed/composed.hpp"
#include "composed/concat.hpp"
#include "cpu/lists.hpp"

namespace treadle::detail::cpu {

Answer plan_copy(const Planner& planner, const MapProblem& problem);
Answer plan_transpose(const Planner& planner, const MapProblem& problem);
Answer plan_records(const Planner& planner, const MapProblem& problem);
Answer plan_quantized(const Planner& planner, const MapProblem& problem);
Answer plan_map(const Planner& planner, const MapProblem& problem);
Answer plan_concat_rows(const Planner& planner, const ConcatProblem& problem);

namespace {

constexpr Entry<MapProblem> map_list[] = {
    {"copy", plan_copy},       {"transpose", plan_transpose},
    {"records", plan_records}, {"quantized", plan_quantized},
    {"map", plan_map},         {"composed", composed::plan_map},
};

constexpr Entry<ConcatProblem> concat_list[] = {
    {"rows", plan_concat_rows},
    {"parts", composed::plan_concat_parts},
    {"composed", composed::plan_concat},
};

}  // namespace

void add_map_lists(Lists& lists) {
  lists.add(map_list);
  lists.add(concat_list);
}

}  // namespace treadle::detail::cpu
