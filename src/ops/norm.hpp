#pragma once

// What the normalizations share of validation and of their problem lines.

#include <cmath>

#include "ops/common.hpp"
#include "treadle/statistics.hpp"

namespace treadle::detail {

/// For a source of batch, channels and space.
inline void check_image(const Rules& rules, const TensorDesc& src) {
  rules.tensor("src", src);
  if (src.rank() < 2 || src.rank() > 5) {
    invalid("{}: src has {} axes; it must have 2 to 5: batch, channels and space", rules.primitive,
            src.rank());
  }
}

template <class Op>
void check_norm(const Rules& rules, const Op& op) {
  rules.not_negative("epsilon", op.epsilon);
  if (op.statistics > Statistics::supplied) {
    invalid("{}: statistics is {}; it must be computed or supplied", rules.primitive,
            static_cast<int>(op.statistics));
  }
  rules.floating("parameter_type", op.parameter_type);
}

/// Completes dst, for an operation whose source's scale multiplies its result. Softmax is one too.
template <class Op>
void complete_result(const Rules& rules, Op& op) {
  default_to(op.dst, op.src);
  rules.tensor("dst", op.dst);
  rules.same_dims("dst", op.dst, "src", op.src.dims());
  rules.post_ops(op.post_ops, op.dst);
  if (op.src_quantization.zero_point || op.src_quantization.scale.value_or(0) != per_tensor) {
    invalid("{}: src_quantization has a zero point or a mask; it must be one scale at most",
            rules.primitive);
  }
  rules.quantization("dst_quantization", op.dst_quantization, op.dst.rank());
}

/// Appends the slots `src_scale` to `post_ops` of such an operation.
template <class Op>
Arguments with_result_arguments(Arguments arguments, const Op& op) {
  arguments.insert(
      arguments.end(),
      {scale_argument("src_quantization.scale", op.src_quantization, op.src),
       zero_point_argument("src_quantization.zero_point", op.src_quantization, op.src),
       scale_argument("dst_quantization.scale", op.dst_quantization, op.dst),
       zero_point_argument("dst_quantization.zero_point", op.dst_quantization, op.dst)});
  return with_post_ops(std::move(arguments), op.post_ops);
}

/// Those of batch and group normalization.
template <class Op>
Arguments image_norm_arguments(const Op& op, const TensorDesc& parameter,
                               const TensorDesc& statistics) {
  const bool supplied = op.statistics == Statistics::supplied;
  return with_result_arguments(
      {input("src", op.src),
       {"scale", parameter, Use::optional_input},
       {"shift", parameter, Use::optional_input},
       output("dst", op.dst),
       {"mean", statistics, supplied ? Use::none : Use::optional_output},
       {"variance", statistics, supplied ? Use::none : Use::optional_output},
       {"supplied_mean", statistics, supplied ? Use::input : Use::none},
       {"supplied_variance", statistics, supplied ? Use::input : Use::none}},
      op);
}

template <class Op>
Chain result_chain(const Op& op, const Arguments& arguments) {
  ChainBuilder builder(arguments);
  builder.dequantize(Traits<Op>::src_scale);
  builder.post_ops(op.post_ops, Traits<Op>::post_ops, Traits<Op>::dst);
  builder.quantize(Traits<Op>::dst_scale);
  return std::move(builder.chain);
}

template <class Op>
std::string result_text(const Op& op, Slots slots) {
  return post_ops_text(op.post_ops) +
         quantization_text({{"src", op.src_quantization}, {"dst", op.dst_quantization}}) +
         in_place_text(slots[Traits<Op>::src], slots[Traits<Op>::dst]);
}

/// A normalization's options that every one has. `flags` are more of benchdnn's letters.
template <class Op>
std::string norm_text(const Op& op, Slots slots, std::string flags = "") {
  using Slot = Traits<Op>;
  if (op.statistics == Statistics::supplied) flags += "G";
  if (slots[Slot::scale]) flags += "C";
  const char* direction = nullptr;
  std::string tensors;
  if constexpr (requires { op.diff_src; }) {
    if (!slots[Slot::scale] && slots[Slot::diff_scale]) flags += "S";
    if (slots[Slot::diff_shift]) flags += "H";
    direction = slots[Slot::diff_scale] || slots[Slot::diff_shift] ? "BWD_DW" : "BWD_D";
    tensors = types_and_tags("dt", "tag", {&op.src, &op.diff_dst, &op.diff_src}) +
              in_place_text(slots[Slot::diff_dst], slots[Slot::diff_src]);
  } else {
    if (slots[Slot::shift]) flags += "H";
    direction = slots[Slot::mean] || slots[Slot::variance] ? "FWD_D" : "FWD_I";
    tensors = types_and_tags("dt", "tag", {&op.src, &op.dst}) + result_text(op, slots);
  }
  return text("--dir={} --flags={} --ss_dt={}{}", direction, flags, name(op.parameter_type),
              tensors);
}

/// "mb2ic320ih64iw64eps1e-05"
inline std::string image_text(const Dims& dims, float epsilon) {
  std::string space;
  for (int axis = 2; axis < dims.size(); ++axis) {
    space += text("i{}{}", "dhw"[axis + 3 - dims.size()], dims[axis]);
  }
  return text("mb{}ic{}{}eps{}", dims[0], dims[1], space, epsilon);
}

}  // namespace treadle::detail
