#include "ops/group_norm.hpp"

#include "ops/norm.hpp"

namespace treadle::detail {
namespace {

template <class Op>
void check_shared(const Rules& rules, const Op& op) {
  check_image(rules, op.src);
  if (op.groups < 1) invalid("{}: groups is {}; it must be at least 1", rules.primitive, op.groups);
  if (op.src.dims()[1] % op.groups != 0) {
    invalid("{}: groups is {}; it must divide the {} channels", rules.primitive, op.groups,
            op.src.dims()[1]);
  }
  check_norm(rules, op);
}

template <class Op>
TensorDesc parameter_desc(const Op& op) {
  return TensorDesc({op.src.dims()[1]}, op.parameter_type);
}

template <class Op>
TensorDesc statistics_desc(const Op& op) {
  return TensorDesc({op.src.dims()[0], op.groups}, DType::f32);
}

template <class Op>
NormShape shape_of(const Op& op) {
  const Dims& dims = op.src.dims();
  const std::int64_t elements = op.src.elements();
  return {dims[0], dims[1], elements == 0 ? 0 : elements / dims[0] / dims[1], op.groups};
}

template <class Op>
NormSlots slots_of(const Op& op, int mean) {
  return {.src = Traits<Op>::src,
          .scale = Traits<Op>::scale,
          .mean = mean,
          .variance = mean + 1,
          .epsilon = op.epsilon,
          .supplied_statistics = op.statistics == Statistics::supplied};
}

template <class Op>
std::string shared_line(const Op& op, Slots slots) {
  return text("--gnorm {} g{}{}", norm_text(op, slots), op.groups,
              image_text(op.src.dims(), op.epsilon));
}

}  // namespace

GroupNorm Traits<GroupNorm>::complete(GroupNorm op) {
  const Rules rules{name};
  check_shared(rules, op);
  complete_result(rules, op);
  return op;
}

Arguments Traits<GroupNorm>::arguments(const GroupNorm& op) {
  return image_norm_arguments(op, parameter_desc(op), statistics_desc(op));
}

GroupNormProblem Traits<GroupNorm>::problem(const GroupNorm& op, const Arguments& arguments) {
  const int statistics = op.statistics == Statistics::supplied ? supplied_mean : mean;
  return {
      shape_of(op), {slots_of(op, statistics), shift, dst}, arguments, result_chain(op, arguments)};
}

std::string Traits<GroupNorm>::line(const GroupNorm& op, Slots slots) {
  return shared_line(op, slots);
}

GroupNormBackward Traits<GroupNormBackward>::complete(GroupNormBackward op) {
  const Rules rules{name};
  check_shared(rules, op);
  complete_gradients(rules, op, "src", op.src);
  return op;
}

Arguments Traits<GroupNormBackward>::arguments(const GroupNormBackward& op) {
  const TensorDesc parameter = parameter_desc(op);
  const TensorDesc statistics = statistics_desc(op);
  return {input("diff_dst", op.diff_dst),
          input("src", op.src),
          {"scale", parameter, Use::optional_input},
          {"mean", statistics, Use::input},
          {"variance", statistics, Use::input},
          output("diff_src", op.diff_src),
          {"diff_scale", parameter, Use::optional_output},
          {"diff_shift", parameter, Use::optional_output}};
}

GroupNormBackwardProblem Traits<GroupNormBackward>::problem(const GroupNormBackward& op,
                                                            const Arguments& arguments) {
  return {
      shape_of(op), {slots_of(op, mean), diff_dst, diff_src, diff_scale, diff_shift}, arguments};
}

std::string Traits<GroupNormBackward>::line(const GroupNormBackward& op, Slots slots) {
  return shared_line(op, slots);
}

}  // namespace treadle::detail
