// The CPU's lists for matmul, inner product, convolution and deconvolution.

#include "composed/contraction.hpp"
#include "cpu/contraction_plan.hpp"
#include "cpu/lists.hpp"

namespace treadle::detail::cpu {
namespace {

using namespace gemm;

template <Scheme S>
Answer plan_by(const Planner& planner, const ContractionProblem& problem) {
  return plan_contraction(planner, problem, S);
}

constexpr Entry<ContractionProblem> contraction_list[] = {
    {"depthwise", plan_by<Scheme::lanewise>},
    {"few_rows", plan_by<Scheme::dots>},
    {"gemm", plan_by<Scheme::panels>},
    {"composed", composed::plan_contraction},
};
constexpr Entry<PeakProblem> peak_list[] = {{"gemm", plan_peak}};

}  // namespace

void add_contraction_lists(Lists& lists) {
  lists.add(contraction_list);
  lists.add(peak_list);
}

}  // namespace treadle::detail::cpu
