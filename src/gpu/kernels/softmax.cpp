#include "gpu/kernels/line_routine.hpp"

namespace treadle::detail::gpu {

template <>
struct LineTraits<SoftmaxMath> : LineTraits<LineMath> {
  static constexpr bool has_post_ops = true;
};

Answer plan_softmax(const Planner& planner, const LineProblem& problem, const LineLayout& layout,
                    Sharing sharing) {
  return problem.kind == LineKind::softmax
             ? plan_lines_by<SoftmaxMath>(planner, problem, layout, sharing)
             : plan_lines_by<SoftmaxGradient>(planner, problem, layout, sharing);
}

}  // namespace treadle::detail::gpu
