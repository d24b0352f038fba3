#include "ops/lrn.hpp"

#include <cmath>

#include "ops/window.hpp"

namespace treadle::detail {
namespace {

template <class Op>
void check_shared(const Rules& rules, Op& op) {
  window::check_image(rules, {"src", op.src});
  rules.floating("src", op.src.dtype());
  if (op.alg > LrnAlg::within_channel) {
    invalid("{}: alg is {}; it must be across_channels or within_channel", rules.primitive,
            static_cast<int>(op.alg));
  }
  if (op.size < 1) invalid("{}: size is {}; it must be at least 1", rules.primitive, op.size);
  for (const auto& [name, value] : {std::pair("alpha", op.alpha), {"beta", op.beta}, {"k", op.k}}) {
    if (!std::isfinite(value)) {
      invalid("{}: {} is {}; it must be finite", rules.primitive, name, value);
    }
  }
}

void complete_like(const Rules& rules, window::Named tensor, const TensorDesc& src) {
  default_to(tensor.desc, src);
  rules.floating(tensor.name, tensor.desc.dtype());
  rules.same_dims(tensor.name, tensor.desc, "src", src.dims());
}

template <class Op>
LrnProblem problem_of(const Op& op, const Arguments& arguments, int dst) {
  const bool across = op.alg == LrnAlg::across_channels;
  const double terms = std::pow(static_cast<double>(op.size), across ? 1 : op.src.rank() - 2);
  return {.tensors = arguments,
          .src = Traits<Op>::src,
          .dst = dst,
          .across_channels = across,
          .before = (op.full_window ? op.size : op.size - 1) / 2,
          .after = (op.size - 1) / 2,
          .response = {op.k, static_cast<float>(op.alpha / terms), op.beta}};
}

template <class Op>
std::string shared_line(const Op& op, std::string_view direction, const std::string& options) {
  return text("--lrn --dir={} --alg={}{}{} {}ls{}alpha{}beta{}k{}", direction,
              op.alg == LrnAlg::across_channels ? "ACROSS" : "WITHIN",
              op.full_window ? " --full-window=true" : "", options, window::image_text(op.src),
              op.size, op.alpha, op.beta, op.k);
}

}  // namespace

Lrn Traits<Lrn>::complete(Lrn op) {
  const Rules rules{name};
  check_shared(rules, op);
  complete_like(rules, {"dst", op.dst}, op.src);
  rules.post_ops(op.post_ops, op.dst);
  return op;
}

Arguments Traits<Lrn>::arguments(const Lrn& op) {
  return with_post_ops({window::gathered("src", op.src), output("dst", op.dst)}, op.post_ops);
}

LrnProblem Traits<Lrn>::problem(const Lrn& op, const Arguments& arguments) {
  ChainBuilder builder(arguments);
  builder.post_ops(op.post_ops, post_ops, dst);
  LrnProblem problem = problem_of(op, arguments, dst);
  problem.chain = std::move(builder.chain);
  return problem;
}

std::string Traits<Lrn>::line(const Lrn& op, Slots) {
  return shared_line(op, "FWD_D",
                     types_and_tags("dt", "tag", {&op.src, &op.dst}) + post_ops_text(op.post_ops));
}

LrnBackward Traits<LrnBackward>::complete(LrnBackward op) {
  const Rules rules{name};
  check_shared(rules, op);
  complete_like(rules, {"diff_dst", op.diff_dst}, op.src);
  complete_like(rules, {"diff_src", op.diff_src}, op.src);
  return op;
}

Arguments Traits<LrnBackward>::arguments(const LrnBackward& op) {
  return {window::gathered("diff_dst", op.diff_dst), window::gathered("src", op.src),
          output("diff_src", op.diff_src)};
}

LrnProblem Traits<LrnBackward>::problem(const LrnBackward& op, const Arguments& arguments) {
  LrnProblem problem = problem_of(op, arguments, diff_src);
  problem.diff_dst = diff_dst;
  return problem;
}

std::string Traits<LrnBackward>::line(const LrnBackward& op, Slots) {
  return shared_line(op, "BWD_D",
                     types_and_tags("dt", "tag", {&op.src, &op.diff_dst, &op.diff_src}));
}

}  // namespace treadle::detail
