#include "ops/batch_norm.hpp"

#include "ops/norm.hpp"

namespace treadle::detail {
namespace {

constexpr AxisMask channels = per_axis(1);

template <class Op>
LineProblem start_problem(const Op& op, const Arguments& arguments, LineKind kind) {
  LineProblem problem{{}, arguments, kind};
  problem.whole[LineSlots::x] = Traits<Op>::src;
  problem.formula.epsilon = op.epsilon;
  problem.formula.supplied_statistics = op.statistics == Statistics::supplied;
  problem.reduce_along(~channels);
  return problem;
}

}  // namespace

BatchNorm Traits<BatchNorm>::complete(BatchNorm op) {
  const Rules rules{name};
  check_image(rules, op.src);
  check_norm(rules, op);
  complete_result(rules, op);
  return op;
}

Arguments Traits<BatchNorm>::arguments(const BatchNorm& op) {
  const TensorDesc parameter(along(op.src.dims(), channels), op.parameter_type);
  return image_norm_arguments(op, parameter, {parameter.dims(), DType::f32});
}

LineProblem Traits<BatchNorm>::problem(const BatchNorm& op, const Arguments& arguments) {
  LineProblem p = start_problem(op, arguments, LineKind::normalize);
  p.whole[LineSlots::dst] = dst;
  p.target_inputs = {p.if_used(supplied_mean), p.if_used(supplied_variance), scale, shift};
  p.target_outputs = {p.if_used(mean), p.if_used(variance)};
  p.chain = result_chain(op, arguments);
  return p;
}

std::string Traits<BatchNorm>::line(const BatchNorm& op, Slots slots) {
  return text("--bnorm {} {}", norm_text(op, slots), image_text(op.src.dims(), op.epsilon));
}

BatchNormBackward Traits<BatchNormBackward>::complete(BatchNormBackward op) {
  const Rules rules{name};
  check_image(rules, op.src);
  check_norm(rules, op);
  complete_gradients(rules, op, "src", op.src);
  if (op.dst.given()) {
    rules.floating("dst", op.dst.dtype());
    rules.same_dims("dst", op.dst, "src", op.src.dims());
  }
  if (op.diff_residual.given()) {
    if (!op.dst.given()) invalid("{}: dst is missing; it must be given with diff_residual", name);
    rules.floating("diff_residual", op.diff_residual.dtype());
    rules.same_dims("diff_residual", op.diff_residual, "src", op.src.dims());
  }
  return op;
}

Arguments Traits<BatchNormBackward>::arguments(const BatchNormBackward& op) {
  const TensorDesc parameter(along(op.src.dims(), channels), op.parameter_type);
  const TensorDesc statistics(parameter.dims(), DType::f32);
  return {input("diff_dst", op.diff_dst),
          input("src", op.src),
          {"scale", parameter, Use::optional_input},
          {"mean", statistics, Use::input},
          {"variance", statistics, Use::input},
          output("diff_src", op.diff_src),
          {"diff_scale", parameter, Use::optional_output},
          {"diff_shift", parameter, Use::optional_output},
          input("dst", op.dst),
          {"diff_residual", op.diff_residual, op.diff_residual.given() ? Use::output : Use::none,
           true}};
}

LineProblem Traits<BatchNormBackward>::problem(const BatchNormBackward& op,
                                               const Arguments& arguments) {
  LineProblem p = start_problem(op, arguments, LineKind::norm_gradient);
  p.whole = {src, diff_dst, p.if_used(dst), diff_src, p.if_used(diff_residual)};
  p.target_inputs = {mean, variance, scale, -1};
  p.target_outputs = {diff_scale, diff_shift};
  return p;
}

std::string Traits<BatchNormBackward>::line(const BatchNormBackward& op, Slots slots) {
  const char* fused = op.diff_residual.given() ? "A" : op.dst.given() ? "R" : "";
  return text("--bnorm {} {}", norm_text(op, slots, fused), image_text(op.src.dims(), op.epsilon));
}

}  // namespace treadle::detail
