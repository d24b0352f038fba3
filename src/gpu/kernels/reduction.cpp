// Reductions, and PReLU's gradient.

#include "gpu/kernels/line_routine.hpp"
#include "math/whole.hpp"

namespace treadle::detail::gpu {

struct WholeReduction : ReductionMath {
  using Number = std::int64_t;
  using State = std::int64_t;
  struct Result {
    Factors factors;
    Lanes<State, 2> outputs;
  };

  template <class Batch>
  TREADLE_DEVICE State sum(Batch& batch, const Given&) const {
    return batch.fold(
        whole_start(f.alg), [&](State& total, State x) { total = merge(total, x); }, nullptr);
  }
  TREADLE_DEVICE State merge(State a, State b) const { return whole_step(f.alg, a, b); }
  static TREADLE_DEVICE Result finish(State total, const Given&) { return {{}, {total, total}}; }
};

struct HeavyTraits : LineTraits<LineMath> {
  static constexpr bool heavy = true;
};
template <>
struct LineTraits<Product> : HeavyTraits {};
template <>
struct LineTraits<PowerSum> : HeavyTraits {};
template <>
struct LineTraits<WholeReduction> : HeavyTraits {};

Answer plan_reduction(const Planner& planner, const LineProblem& problem, const LineLayout& layout,
                      Sharing sharing) {
  switch (problem.kind) {
    case LineKind::prelu_gradient:
      return plan_lines_by<PReluGradient>(planner, problem, layout, sharing);
    case LineKind::summation: return plan_lines_by<Summation>(planner, problem, layout, sharing);
    case LineKind::product: return plan_lines_by<Product>(planner, problem, layout, sharing);
    case LineKind::power_sum: return plan_lines_by<PowerSum>(planner, problem, layout, sharing);
    case LineKind::whole: return plan_lines_by<WholeReduction>(planner, problem, layout, sharing);
    default: return plan_lines_by<Reduce>(planner, problem, layout, sharing);
  }
}

}  // namespace treadle::detail::gpu
