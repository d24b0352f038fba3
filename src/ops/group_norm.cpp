#include "ops/group_norm.hpp"

#include <cmath>

namespace treadle::detail {
namespace {

template <class Op>
void check_shared(const Rules& rules, const Op& op) {
  rules.tensor("src", op.src);
  if (op.src.rank() < 2 || op.src.rank() > 5) {
    invalid("{}: src has {} axes; it must have 2 to 5: batch, channels and space", rules.primitive,
            op.src.rank());
  }
  if (op.groups < 1) invalid("{}: groups is {}; it must be at least 1", rules.primitive, op.groups);
  if (op.src.dims()[1] % op.groups != 0) {
    invalid("{}: groups is {}; it must divide the {} channels", rules.primitive, op.groups,
            op.src.dims()[1]);
  }
  if (!(op.epsilon >= 0) || std::isinf(op.epsilon)) {
    invalid("{}: epsilon is {}; it must be finite and at least 0", rules.primitive, op.epsilon);
  }
  if (op.statistics > Statistics::supplied) {
    invalid("{}: statistics is {}; it must be computed or supplied", rules.primitive,
            static_cast<int>(op.statistics));
  }
  rules.floating("parameter_type", op.parameter_type);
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
std::string shared_line(const Op& op, std::string_view direction, std::string_view flags,
                        const std::string& options) {
  const Dims& dims = op.src.dims();
  std::string space;
  for (int axis = 2; axis < dims.size(); ++axis) {
    space += text("i{}{}", "dhw"[axis + 3 - dims.size()], dims[axis]);
  }
  return text("--gnorm --dir={} --flags={}{} --ss_dt={}{} g{}mb{}ic{}{}eps{}", direction,
              op.statistics == Statistics::supplied ? "G" : "", flags, name(op.parameter_type),
              options, op.groups, dims[0], dims[1], space, op.epsilon);
}

}  // namespace

GroupNorm Traits<GroupNorm>::complete(GroupNorm op) {
  const Rules rules{name};
  check_shared(rules, op);
  default_to(op.dst, op.src);
  rules.tensor("dst", op.dst);
  rules.same_dims("dst", op.dst, "src", op.src.dims());
  rules.post_ops(op.post_ops, op.dst);
  if (op.src_quantization.zero_point || op.src_quantization.scale.value_or(0) != per_tensor) {
    invalid("{}: src_quantization has a zero point or a mask; it must be one scale at most", name);
  }
  rules.quantization("dst_quantization", op.dst_quantization, op.dst.rank());
  return op;
}

Arguments Traits<GroupNorm>::arguments(const GroupNorm& op) {
  const bool supplied = op.statistics == Statistics::supplied;
  const TensorDesc parameter = parameter_desc(op);
  const TensorDesc statistics = statistics_desc(op);
  Arguments arguments{
      input("src", op.src),
      {"scale", parameter, Use::optional_input},
      {"shift", parameter, Use::optional_input},
      output("dst", op.dst),
      {"mean", statistics, supplied ? Use::none : Use::optional_output},
      {"variance", statistics, supplied ? Use::none : Use::optional_output},
      {"supplied_mean", statistics, supplied ? Use::input : Use::none},
      {"supplied_variance", statistics, supplied ? Use::input : Use::none},
      scale_argument("src_quantization.scale", op.src_quantization, op.src),
      zero_point_argument("src_quantization.zero_point", op.src_quantization, op.src),
      scale_argument("dst_quantization.scale", op.dst_quantization, op.dst),
      zero_point_argument("dst_quantization.zero_point", op.dst_quantization, op.dst)};
  add_post_op_arguments(op.post_ops, arguments);
  return arguments;
}

GroupNormProblem Traits<GroupNorm>::problem(const GroupNorm& op, const Arguments& arguments) {
  ChainBuilder builder(arguments);
  builder.dequantize(src_scale);
  builder.post_ops(op.post_ops, post_ops, dst);
  builder.quantize(dst_scale);
  const int statistics = op.statistics == Statistics::supplied ? supplied_mean : mean;
  return {
      shape_of(op), {slots_of(op, statistics), shift, dst}, arguments, std::move(builder.chain)};
}

std::string Traits<GroupNorm>::line(const GroupNorm& op, Slots slots) {
  return shared_line(
      op, slots[mean] || slots[variance] ? "FWD_D" : "FWD_I",
      text("{}{}", slots[scale] ? "C" : "", slots[shift] ? "H" : ""),
      types_and_tags("dt", "tag", {&op.src, &op.dst}) + post_ops_text(op.post_ops) +
          quantization_text({{"src", op.src_quantization}, {"dst", op.dst_quantization}}) +
          in_place_text(slots[src], slots[dst]));
}

GroupNormBackward Traits<GroupNormBackward>::complete(GroupNormBackward op) {
  const Rules rules{name};
  check_shared(rules, op);
  default_to(op.diff_dst, op.src);
  default_to(op.diff_src, op.src);
  rules.floating("src", op.src.dtype());
  rules.floating("diff_dst", op.diff_dst.dtype());
  rules.floating("diff_src", op.diff_src.dtype());
  rules.same_dims("diff_dst", op.diff_dst, "src", op.src.dims());
  rules.same_dims("diff_src", op.diff_src, "src", op.src.dims());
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
  const char* scale_flag = slots[scale] ? "C" : slots[diff_scale] ? "S" : "";
  return shared_line(op, slots[diff_scale] || slots[diff_shift] ? "BWD_DW" : "BWD_D",
                     text("{}{}", scale_flag, slots[diff_shift] ? "H" : ""),
                     types_and_tags("dt", "tag", {&op.src, &op.diff_dst, &op.diff_src}) +
                         in_place_text(slots[diff_dst], slots[diff_src]));
}

}  // namespace treadle::detail
