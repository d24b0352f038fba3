// The GPU engines' lists for the element-wise primitives, shuffle and concat.

#include "composed/composed.hpp"
#include "composed/concat.hpp"
#include "gpu/lists.hpp"

namespace treadle::detail::gpu {

Answer plan_convert(const Planner& planner, const MapProblem& problem);
Answer plan_transpose(const Planner& planner, const MapProblem& problem);
Answer plan_gather(const Planner& planner, const MapProblem& problem);
Answer plan_sum(const Planner& planner, const MapProblem& problem);
Answer plan_pointwise(const Planner& planner, const MapProblem& problem);
Answer plan_map(const Planner& planner, const MapProblem& problem);
Answer plan_concat_rows(const Planner& planner, const ConcatProblem& problem);
Answer plan_concat_batch(const Planner& planner, const ConcatProblem& problem);

namespace {

constexpr Entry<MapProblem> map_list[] = {
    {"convert", plan_convert},        {"transpose", plan_transpose},
    {"gather", plan_gather},          {"sum", plan_sum},
    {"pointwise", plan_pointwise},    {"map", plan_map},
    {"composed", composed::plan_map},
};

constexpr Entry<ConcatProblem> concat_list[] = {
    {"rows", plan_concat_rows},
    {"batch", plan_concat_batch},
    {"parts", composed::plan_concat_parts},
    {"composed", composed::plan_concat},
};

}  // namespace

void add_map_lists(Lists& lists) {
  lists.add(map_list);
  lists.add(concat_list);
}

}  // namespace treadle::detail::gpu
