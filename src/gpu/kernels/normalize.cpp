// Batch and layer normalization.

#include "gpu/kernels/line_routine.hpp"

namespace treadle::detail::gpu {

template <>
struct LineTraits<Normalize> : LineTraits<LineMath> {
  static constexpr ByPosition by_position = ByPosition::scales_result;
  static constexpr bool takes_extra = true;
  static constexpr bool has_post_ops = true;
};

Answer plan_normalize(const Planner& planner, const LineProblem& problem, const LineLayout& layout,
                      Sharing sharing) {
  return plan_lines_by<Normalize>(planner, problem, layout, sharing);
}

}  // namespace treadle::detail::gpu
