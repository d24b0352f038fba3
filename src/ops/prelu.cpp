#include "ops/prelu.hpp"

#include "ops/norm.hpp"

namespace treadle::detail {

PRelu Traits<PRelu>::complete(PRelu op) {
  const Rules rules{name};
  rules.tensor("src", op.src);
  rules.broadcasts("slope", op.slope, op.src.dims());
  default_to(op.dst, op.src);
  rules.tensor("dst", op.dst);
  rules.same_dims("dst", op.dst, "src", op.src.dims());
  rules.post_ops(op.post_ops, op.dst);
  return op;
}

Arguments Traits<PRelu>::arguments(const PRelu& op) {
  return with_post_ops({input("src", op.src), input("slope", op.slope), output("dst", op.dst)},
                       op.post_ops);
}

MapProblem Traits<PRelu>::problem(const PRelu& op, const Arguments& arguments) {
  ChainBuilder builder(arguments);
  builder.add({.action = Action::load}, src);
  builder.add({.action = Action::prelu}, slope);
  builder.post_ops(op.post_ops, post_ops, dst);
  return {arguments, dst, std::move(builder.chain), builder.exact};
}

std::string Traits<PRelu>::line(const PRelu& op, Slots slots) {
  return text("--prelu --dir=FWD_D{}{}{} {}:{}",
              types_and_tags("sdt", "stag", {&op.src, &op.slope, &op.dst}),
              post_ops_text(op.post_ops), in_place_text(slots[src], slots[dst]),
              shape_text(op.src.dims()), shape_text(op.slope.dims()));
}

PReluBackward Traits<PReluBackward>::complete(PReluBackward op) {
  const Rules rules{name};
  complete_gradients(rules, op, "src", op.src);
  rules.broadcasts("slope", op.slope, op.src.dims());
  default_to(op.diff_slope, op.slope);
  rules.floating("slope", op.slope.dtype());
  rules.floating("diff_slope", op.diff_slope.dtype());
  rules.same_dims("diff_slope", op.diff_slope, "slope", op.slope.dims());
  return op;
}

Arguments Traits<PReluBackward>::arguments(const PReluBackward& op) {
  return {input("diff_dst", op.diff_dst),
          input("src", op.src),
          {"slope", op.slope, Use::input},
          output("diff_src", op.diff_src),
          {"diff_slope", op.diff_slope, Use::optional_output}};
}

LineProblem Traits<PReluBackward>::problem(const PReluBackward& op, const Arguments& arguments) {
  LineProblem p{{}, arguments, LineKind::prelu_gradient};
  p.whole = {src, diff_dst, -1, diff_src, -1};
  p.target_inputs[0] = slope;
  p.target_outputs[0] = diff_slope;
  p.reduce_along(broadcast_axes(op.slope.dims(), op.src.dims()));
  return p;
}

std::string Traits<PReluBackward>::line(const PReluBackward& op, Slots slots) {
  return text("--prelu --dir={}{}{} {}:{}", slots[diff_slope] ? "BWD_DW" : "BWD_D",
              types_and_tags("sdt", "stag",
                             {&op.src, &op.slope, &op.diff_dst, &op.diff_src, &op.diff_slope}),
              in_place_text(slots[diff_dst], slots[diff_src]), shape_text(op.src.dims()),
              shape_text(op.slope.dims()));
}

}  // namespace treadle::detail
