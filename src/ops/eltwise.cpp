#include "ops/eltwise.hpp"

#include <algorithm>
#include <array>

namespace treadle::detail {
namespace {

std::string function_text(const Activation& function, std::string_view suffix = "") {
  return text(" --alg={}{} --alpha={} --beta={}", name(function.alg), suffix, function.alpha,
              function.beta);
}

void check_gradient_from_dst(const Activation& function) {
  using enum EltwiseAlg;
  constexpr std::array invertible{clip_v2, elu, exp, logistic, relu, sqrt, tanh};
  if (std::ranges::count(invertible, function.alg) == 0) {
    invalid("eltwise_backward: function is {}; its gradient needs src in place of dst",
            name(function.alg));
  }
  if ((function.alg == relu || function.alg == elu) && function.alpha < 0) {
    invalid("eltwise_backward: alpha is {}; it must be at least 0 for {}'s gradient from dst",
            function.alpha, name(function.alg));
  }
}

const TensorDesc& data_of(const EltwiseBackward& op) { return op.dst.given() ? op.dst : op.src; }

}  // namespace

Eltwise Traits<Eltwise>::complete(Eltwise op) {
  const Rules rules{name};
  rules.tensor("src", op.src);
  default_to(op.dst, op.src);
  rules.tensor("dst", op.dst);
  rules.same_dims("dst", op.dst, "src", op.src.dims());
  rules.function("function", op.function);
  rules.post_ops(op.post_ops, op.dst);
  return op;
}

Arguments Traits<Eltwise>::arguments(const Eltwise& op) {
  return with_post_ops({input("src", op.src), output("dst", op.dst)}, op.post_ops);
}

MapProblem Traits<Eltwise>::problem(const Eltwise& op, const Arguments& arguments) {
  ChainBuilder builder(arguments);
  builder.add({.action = Action::load}, src);
  builder.eltwise(op.function);
  builder.post_ops(op.post_ops, post_ops, dst);
  return {arguments, dst, std::move(builder.chain), builder.exact};
}

std::string Traits<Eltwise>::line(const Eltwise& op, Slots slots) {
  return text("--eltwise --dir=FWD_I{}{}{}{} {}", types_and_tags("dt", "tag", {&op.src, &op.dst}),
              function_text(op.function), post_ops_text(op.post_ops),
              in_place_text(slots[src], slots[dst]), shape_text(op.src.dims()));
}

EltwiseBackward Traits<EltwiseBackward>::complete(EltwiseBackward op) {
  const Rules rules{name};
  if (op.src.given() == op.dst.given()) {
    invalid("{}: src and dst are both {}; exactly one must be given", name,
            op.src.given() ? "given" : "missing");
  }
  rules.function("function", op.function);
  if (op.function.alg == EltwiseAlg::round) {
    invalid("{}: function is round; it must have a gradient", name);
  }
  if (op.dst.given()) check_gradient_from_dst(op.function);
  complete_gradients(rules, op, op.dst.given() ? "dst" : "src", data_of(op));
  return op;
}

Arguments Traits<EltwiseBackward>::arguments(const EltwiseBackward& op) {
  return {input("diff_dst", op.diff_dst), input("src", op.src), input("dst", op.dst),
          output("diff_src", op.diff_src)};
}

MapProblem Traits<EltwiseBackward>::problem(const EltwiseBackward& op, const Arguments& arguments) {
  ChainBuilder builder(arguments);
  builder.add({.action = Action::load}, op.dst.given() ? dst : src);
  builder.add({.action = op.dst.given() ? Action::gradient_from_dst : Action::gradient,
               .eltwise = op.function.alg,
               .alpha = op.function.alpha,
               .beta = op.function.beta},
              diff_dst);
  return {arguments, diff_src, std::move(builder.chain)};
}

std::string Traits<EltwiseBackward>::line(const EltwiseBackward& op, Slots slots) {
  return text("--eltwise --dir=BWD_D{}{}{} {}",
              types_and_tags("dt", "tag", {&data_of(op), &op.diff_dst, &op.diff_src}),
              function_text(op.function, op.dst.given() ? "_dst" : ""),
              in_place_text(slots[diff_dst], slots[diff_src]), shape_text(op.diff_src.dims()));
}

}  // namespace treadle::detail
