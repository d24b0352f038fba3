#include "ops/layer_norm.hpp"

#include "ops/norm.hpp"

namespace treadle::detail {
namespace {

template <class Op>
int kept_rank(const Op& op) {
  return op.src.rank() - op.normalized_axes;
}

template <class Op>
AxisMask normalized(const Op& op) {
  return ~AxisMask{0} << kept_rank(op);
}

template <class Op>
void complete_shared(const Rules& rules, Op& op) {
  rules.tensor("src", op.src);
  check_norm(rules, op);
  if (op.normalized_axes < 1 || op.normalized_axes > op.src.rank()) {
    invalid("{}: normalized_axes is {}; it must be at least 1 and at most src's {} axes",
            rules.primitive, op.normalized_axes, op.src.rank());
  }
  const Dims kept(std::span(op.src.dims().begin(), kept_rank(op)));
  if (!op.moments.given()) op.moments = TensorDesc(kept, DType::f32);
  rules.same_dims("moments", op.moments, "src's axes that are not normalized", kept);
  if (op.moments.dtype() != DType::f32) {
    invalid("{}: moments is of type {}; it must be f32", rules.primitive, name(op.moments.dtype()));
  }
}

/// With the source's rank.
template <class Op>
TensorDesc moments_desc(const Op& op) {
  Dims strides = op.moments.strides();
  while (strides.size() < op.src.rank()) strides.push_back(1);
  return TensorDesc::strided(along(op.src.dims(), ~normalized(op)), DType::f32, strides,
                             op.moments.blocks());
}

template <class Op>
TensorDesc parameter_desc(const Op& op) {
  return TensorDesc(along(op.src.dims(), normalized(op)), op.parameter_type);
}

template <class Op>
LineProblem start_problem(const Op& op, const Arguments& arguments, LineKind kind) {
  LineProblem problem{{}, arguments, kind};
  problem.whole[LineSlots::x] = Traits<Op>::src;
  problem.formula.epsilon = op.epsilon;
  problem.formula.by_position = true;
  problem.formula.centred = !op.rms;
  problem.formula.supplied_statistics = op.statistics == Statistics::supplied;
  problem.reduce_along(normalized(op));
  return problem;
}

template <class Op>
std::string shared_line(const Op& op, Slots slots, std::string_view more) {
  return text("--lnorm {} --stat_tag={} --axes={} --eps={}{} {}",
              norm_text(op, slots, op.rms ? "M" : ""), tag_text(op.moments), op.normalized_axes,
              op.epsilon, more, shape_text(op.src.dims()));
}

}  // namespace

LayerNorm Traits<LayerNorm>::complete(LayerNorm op) {
  const Rules rules{name};
  complete_shared(rules, op);
  complete_result(rules, op);
  if (op.residual.given()) {
    default_to(op.sum, op.src);
    rules.tensor("residual", op.residual);
    rules.tensor("sum", op.sum);
    rules.same_dims("residual", op.residual, "src", op.src.dims());
    rules.same_dims("sum", op.sum, "src", op.src.dims());
  } else if (op.sum.given()) {
    invalid("{}: residual is missing; it must be given with sum", name);
  }
  return op;
}

Arguments Traits<LayerNorm>::arguments(const LayerNorm& op) {
  const bool supplied = op.statistics == Statistics::supplied;
  const TensorDesc parameter = parameter_desc(op);
  const TensorDesc moments = moments_desc(op);
  return with_result_arguments(
      {input("src", op.src),
       {"scale", parameter, Use::optional_input},
       {"shift", parameter, Use::optional_input},
       output("dst", op.dst),
       {"mean", moments, supplied || op.rms ? Use::none : Use::optional_output},
       {"variance", moments, supplied ? Use::none : Use::optional_output},
       {"supplied_mean", moments, supplied && !op.rms ? Use::input : Use::none},
       {"supplied_variance", moments, supplied ? Use::input : Use::none},
       input("residual", op.residual),
       {"sum", op.sum, op.sum.given() ? Use::optional_output : Use::none, true}},
      op);
}

LineProblem Traits<LayerNorm>::problem(const LayerNorm& op, const Arguments& arguments) {
  LineProblem p = start_problem(op, arguments, LineKind::normalize);
  p.whole = {src, -1, p.if_used(residual), dst, p.if_used(sum)};
  p.target_inputs = {p.if_used(supplied_mean), p.if_used(supplied_variance), -1, -1};
  p.target_outputs = {p.if_used(mean), p.if_used(variance)};
  p.position_inputs = {scale, shift};
  p.chain = result_chain(op, arguments);
  return p;
}

std::string Traits<LayerNorm>::line(const LayerNorm& op, Slots slots) {
  const std::string added =
      text(" --residual={}:{}", treadle::name(op.residual.dtype()), tag_text(op.residual));
  const std::string kept =
      text(" --residual-sum={}:{}", treadle::name(op.sum.dtype()), tag_text(op.sum));
  return shared_line(op, slots, (op.residual.given() ? added : "") + (slots[sum] ? kept : ""));
}

LayerNormBackward Traits<LayerNormBackward>::complete(LayerNormBackward op) {
  const Rules rules{name};
  complete_shared(rules, op);
  complete_gradients(rules, op, "src", op.src);
  return op;
}

Arguments Traits<LayerNormBackward>::arguments(const LayerNormBackward& op) {
  const TensorDesc parameter = parameter_desc(op);
  const TensorDesc moments = moments_desc(op);
  return {input("diff_dst", op.diff_dst),
          input("src", op.src),
          {"scale", parameter, Use::optional_input},
          {"mean", moments, op.rms ? Use::none : Use::input},
          {"variance", moments, Use::input},
          output("diff_src", op.diff_src),
          {"diff_scale", parameter, Use::optional_output},
          {"diff_shift", parameter, Use::optional_output}};
}

LineProblem Traits<LayerNormBackward>::problem(const LayerNormBackward& op,
                                               const Arguments& arguments) {
  LineProblem p = start_problem(op, arguments, LineKind::norm_gradient);
  p.whole = {src, diff_dst, -1, diff_src, -1};
  p.target_inputs = {p.if_used(mean), variance, -1, -1};
  p.position_inputs = {scale, -1};
  p.position_outputs = {diff_scale, diff_shift};
  return p;
}

std::string Traits<LayerNormBackward>::line(const LayerNormBackward& op, Slots slots) {
  return shared_line(op, slots, "");
}

}  // namespace treadle::detail
