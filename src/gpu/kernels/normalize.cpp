// Batch and layer normalization, and the group normalization whose groups are short rows.

#include "gpu/kernels/group_rows.hpp"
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

Answer plan_group_norm_rows(const Planner& planner, const GroupNormProblem& problem) {
  const NormLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const DType type = problem.desc(problem.src).dtype();
  CommonActivation activation;
  if (is_integer(type) || !layout.dst || !activation.take(layout.epilogue.steps)) {
    return "it has integers, two types, or other post-ops than a common activation";
  }
  const GroupRows rows(problem, problem, type, {layout.src, *layout.dst});
  if (rows.obstacle != nullptr) return rows.obstacle;

  LineProblem lines;
  lines.tensors = problem.tensors;
  lines.whole[LineSlots::x] = problem.src;
  lines.whole[LineSlots::dst] = problem.dst;
  lines.target_outputs = {problem.mean, problem.variance};
  lines.position_inputs = {problem.scale, problem.shift};
  LineBinding binding(lines, rows.layout);
  binding.groups = rows.groups;
  binding.activation = activation;

  const LineFormula& f = rows.formula;
  constexpr RowExtra extra = RowExtra::groups;
  constexpr Sharing sharing = Sharing::resident;
  const auto cut = holding_rows<Normalize, Fit::cut, extra>(planner, binding, f, sharing);
  if (!cut) return "a group is too large for a work-group's registers";
  std::vector variants{*cut, *cut};
  if (binding.row_types()) {
    variants[0] =
        holding_rows<Normalize, Fit::aligned, extra>(planner, binding, f, sharing).value_or(*cut);
  }
  return LineRoutine<Normalize>::plan(planner, std::move(binding), f, std::move(variants), sharing);
}

}  // namespace treadle::detail::gpu
