// The GPU engines' lists for matmul, inner product, convolution and deconvolution.

#include <algorithm>

#include "composed/contraction.hpp"
#include "gpu/contraction_entries.hpp"
#include "gpu/contraction_tiling.hpp"
#include "gpu/lists.hpp"

namespace treadle::detail::gpu {
namespace {

using namespace gemm;

class Products final : public Routine {
 public:
  explicit Products(std::vector<std::unique_ptr<const Routine>> routines)
      : routines_(std::move(routines)) {
    std::size_t most = 0;
    for (const auto& routine : routines_) most = std::max(most, routine->scratch_bytes());
    reserve(most);
  }

  void run(const Call& call) const override {
    for (const auto& routine : routines_) routine->run(call);
  }

 private:
  std::vector<std::unique_ptr<const Routine>> routines_;
};

std::unique_ptr<Routine> direct(const DeviceFacts& facts, const ContractionProblem& problem,
                                const Product& product) {
  return direct_routine(problem, product, choose_spreading(facts, product, problem.is_integer()));
}

Answer or_long_chain(std::unique_ptr<Routine> routine) {
  return routine ? Answer(std::move(routine)) : long_chain;
}

Answer by_depthwise(const DeviceFacts& facts, const ContractionProblem& problem,
                    const Product& product) {
  if (!problem.is_depthwise()) return "it is not depthwise";
  const auto strips = choose_strips(facts, product);
  if (!strips || problem.form == ContractionProblem::Form::weights) {
    return "it needs floats, channels last in fours, lines of 3, 5 or 7 taps and a stride of 1 or "
           "2";
  }
  const auto chain = find_bias_and_clamp(problem);
  if (!chain) return "its chain is more than a bias and a clamp";
  auto unaligned = direct(facts, problem, product);
  if (!unaligned) return long_chain;
  return depthwise_routine(product, *strips, *chain, std::move(unaligned));
}

Answer by_tiles(const DeviceFacts& facts, const ContractionProblem& problem,
                const Product& product) {
  const Tiling tiling = choose_tiling(facts, product, problem.is_integer());
  // The direct kernel takes about so many instructions for each multiplication. A product of one
  // tile is over too soon to matter.
  const bool is_one_tile = count(product.batch) == 1 && count(product.rows) <= 64 &&
                           count(product.terms) <= 1024 && product.columns.size <= 64;
  if (tiling.use < 1.0 / 24 && !is_one_tile) return "its tiles would be nearly empty";
  return or_long_chain(tiled_routine(problem, product, tiling));
}

Answer by_elements(const DeviceFacts& facts, const ContractionProblem& problem,
                   const Product& product) {
  if (problem.is_depthwise() && !find_bias_and_clamp(problem) && choose_strips(facts, product)) {
    return "the depthwise kernel and a map are faster";
  }
  return or_long_chain(direct(facts, problem, product));
}

template <auto PlanProduct>
Answer plan_by(const Planner& planner, const ContractionProblem& problem) {
  return plan_each_product(planner, problem, [&](const Product& product) {
    return PlanProduct(facts_of(planner), problem, product);
  });
}

constexpr Entry<ContractionProblem> contraction_list[] = {
    {"depthwise", plan_depthwise},
    {"gemm", plan_gemm},
    {"direct", plan_direct},
    {"composed", composed::plan_contraction},
};
constexpr Entry<PeakProblem> peak_list[] = {{"gemm", plan_peak}};

}  // namespace

Answer plan_each_product(const Planner& planner, const ContractionProblem& problem,
                         const std::function<Answer(const Product&)>& plan) {
  if (const char* obstacle = product_obstacle(problem)) return obstacle;
  if (!problem.desc(problem.b.slot).blocks().empty()) return "the weights are blocked";
  std::vector<std::unique_ptr<const Routine>> routines;
  for (const Product& product : lower(problem)) {
    Answer answer = product.is_bias_gradient() ? by_elements(facts_of(planner), problem, product)
                                               : plan(product);
    if (!answer.routine) return answer;
    routines.push_back(std::move(answer.routine));
  }
  return std::make_unique<Products>(std::move(routines));
}

Answer plan_depthwise(const Planner& planner, const ContractionProblem& problem) {
  return plan_by<by_depthwise>(planner, problem);
}

Answer plan_gemm(const Planner& planner, const ContractionProblem& problem) {
  return plan_by<by_tiles>(planner, problem);
}

Answer plan_direct(const Planner& planner, const ContractionProblem& problem) {
  return plan_by<by_elements>(planner, problem);
}

void add_contraction_lists(Lists& lists) {
  lists.add(contraction_list);
  lists.add(peak_list);
}

}  // namespace treadle::detail::gpu
