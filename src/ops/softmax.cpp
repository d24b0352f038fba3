#include "ops/softmax.hpp"

#include "ops/norm.hpp"

namespace treadle::detail {
namespace {

int from_start(const Rules& rules, int axis, int rank) {
  if (axis < -rank || axis >= rank) {
    invalid("{}: axis is {}; it must be one of the tensor's {} axes", rules.primitive, axis, rank);
  }
  return axis < 0 ? axis + rank : axis;
}

template <class Op>
std::string function_text(const Op& op) {
  return text(" --alg={} --axis={} {}", op.log ? "LOGSOFTMAX" : "SOFTMAX", op.axis,
              shape_text(op.dst.dims()));
}

}  // namespace

Softmax Traits<Softmax>::complete(Softmax op) {
  const Rules rules{name};
  rules.tensor("src", op.src);
  op.axis = from_start(rules, op.axis, op.src.rank());
  if (op.masked_rows > MaskedRows::zero) {
    invalid("{}: masked_rows is {}; it must be nan or zero", name,
            static_cast<int>(op.masked_rows));
  }
  complete_result(rules, op);
  return op;
}

Arguments Traits<Softmax>::arguments(const Softmax& op) {
  return with_result_arguments({input("src", op.src), output("dst", op.dst)}, op);
}

LineProblem Traits<Softmax>::problem(const Softmax& op, const Arguments& arguments) {
  LineProblem p{{}, arguments, LineKind::softmax};
  p.whole = {src, -1, -1, dst, -1};
  p.formula.log = op.log;
  p.formula.zero_masked_rows = op.masked_rows == MaskedRows::zero;
  p.reduce_along(per_axis(op.axis));
  p.chain = result_chain(op, arguments);
  return p;
}

std::string Traits<Softmax>::line(const Softmax& op, Slots slots) {
  return text("--softmax --dir=FWD_I{}{}{}{}{}", types_and_tags("sdt", "stag", {&op.src}),
              types_and_tags("ddt", "dtag", {&op.dst}), result_text(op, slots),
              op.masked_rows == MaskedRows::zero ? " --masked-rows=zero" : "", function_text(op));
}

SoftmaxBackward Traits<SoftmaxBackward>::complete(SoftmaxBackward op) {
  const Rules rules{name};
  complete_gradients(rules, op, "dst", op.dst);
  op.axis = from_start(rules, op.axis, op.dst.rank());
  return op;
}

Arguments Traits<SoftmaxBackward>::arguments(const SoftmaxBackward& op) {
  return {input("diff_dst", op.diff_dst), input("dst", op.dst), output("diff_src", op.diff_src)};
}

LineProblem Traits<SoftmaxBackward>::problem(const SoftmaxBackward& op,
                                             const Arguments& arguments) {
  LineProblem p{{}, arguments, LineKind::softmax_gradient};
  p.whole = {dst, diff_dst, -1, diff_src, -1};
  p.formula.log = op.log;
  p.reduce_along(per_axis(op.axis));
  return p;
}

std::string Traits<SoftmaxBackward>::line(const SoftmaxBackward& op, Slots slots) {
  return text("--softmax --dir=BWD_D{}{}{}{}", types_and_tags("sdt", "stag", {&op.diff_src}),
              types_and_tags("ddt", "dtag", {&op.dst, &op.diff_dst}),
              in_place_text(slots[diff_dst], slots[diff_src]), function_text(op));
}

}  // namespace treadle::detail
