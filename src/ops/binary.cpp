#include "ops/binary.hpp"

namespace treadle::detail {

Binary Traits<Binary>::complete(Binary op) {
  const Rules rules{name};
  if (op.alg > BinaryAlg::select) {
    invalid("binary: alg is {}; it must be a BinaryAlg", static_cast<int>(op.alg));
  }
  if (op.alg != BinaryAlg::select && op.condition.given()) {
    invalid("binary: alg is {}; it must be select to take a condition", treadle::name(op.alg));
  }
  rules.tensor("src0", op.src0);
  Dims dims = op.src0.dims();
  for (const TensorDesc* other : {&op.src1, &op.condition}) {
    for (int axis = 0; axis < dims.size() && other->rank() == dims.size(); ++axis) {
      if (dims[axis] == 1) dims[axis] = other->dims()[axis];
    }
  }
  rules.broadcasts("src1", op.src1, dims);
  if (op.alg == BinaryAlg::select) rules.broadcasts("condition", op.condition, dims);

  if (!op.dst.given()) {
    const TensorDesc& larger = op.src1.elements() > op.src0.elements() ? op.src1 : op.src0;
    op.dst = larger.dense(dims, op.src0.dtype());
  }
  rules.tensor("dst", op.dst);
  rules.same_dims("dst", op.dst, "the inputs' broadcast", dims);
  rules.post_ops(op.post_ops, op.dst);
  rules.quantization("src0_quantization", op.src0_quantization, dims.size());
  rules.quantization("src1_quantization", op.src1_quantization, dims.size());
  rules.quantization("dst_quantization", op.dst_quantization, dims.size());
  return op;
}

Arguments Traits<Binary>::arguments(const Binary& op) {
  return with_post_ops(
      {input("src0", op.src0), input("src1", op.src1), output("dst", op.dst),
       input("condition", op.condition),
       scale_argument("src0_quantization.scale", op.src0_quantization, op.src0),
       zero_point_argument("src0_quantization.zero_point", op.src0_quantization, op.src0),
       scale_argument("src1_quantization.scale", op.src1_quantization, op.src1),
       zero_point_argument("src1_quantization.zero_point", op.src1_quantization, op.src1),
       scale_argument("dst_quantization.scale", op.dst_quantization, op.dst),
       zero_point_argument("dst_quantization.zero_point", op.dst_quantization, op.dst)},
      op.post_ops);
}

MapProblem Traits<Binary>::problem(const Binary& op, const Arguments& arguments) {
  const bool selects = op.alg == BinaryAlg::select;
  // src1 needs the second register only if something is done to it first.
  const bool saves = selects || op.src1_quantization.scale || op.src1_quantization.zero_point;
  ChainBuilder builder(arguments);
  if (saves) {
    builder.add({.action = Action::load}, src1);
    builder.dequantize(src1_scale);
  }
  builder.add({.action = saves ? Action::push : Action::load}, src0);
  builder.dequantize(src0_scale);
  if (selects) {
    builder.add({.action = Action::select}, condition);
  } else if (saves) {
    builder.add({.action = Action::binary_saved, .binary = op.alg});
  } else {
    builder.add({.action = Action::binary, .binary = op.alg}, src1);
  }
  builder.post_ops(op.post_ops, post_ops, dst);
  builder.quantize(dst_scale);
  return {arguments, dst, std::move(builder.chain), builder.exact};
}

std::string Traits<Binary>::line(const Binary& op, Slots slots) {
  return text("--binary --alg={}{}{}{}{}{} {}:{}{}", treadle::name(op.alg),
              types_and_tags("sdt", "stag", {&op.src0, &op.src1, &op.condition}),
              types_and_tags("ddt", "dtag", {&op.dst}), post_ops_text(op.post_ops),
              quantization_text({{"src", op.src0_quantization},
                                 {"src1", op.src1_quantization},
                                 {"dst", op.dst_quantization}}),
              in_place_text(slots[src0], slots[dst]), shape_text(op.src0.dims()),
              shape_text(op.src1.dims()),
              op.condition.given() ? ":" + shape_text(op.condition.dims()) : "");
}

}  // namespace treadle::detail
