#include "ops/reduction.hpp"

#include <cmath>

namespace treadle::detail {
namespace {

LineKind kind_of(const Reduction& op, float count) {
  using enum ReductionAlg;
  if (op.alg >= norm_lp_max) return op.p == 1 || op.p == 2 ? LineKind::reduce : LineKind::power_sum;
  if (is_integer(op.src.dtype()) && op.post_ops.empty() && op.alg != mean) {
    // f32 holds the sum of 2^16 bytes. Only an integer holds a long product exactly.
    const bool outgrows = op.alg == mul
                              ? is_integer(op.dst.dtype())
                              : op.src.dtype() == DType::s32 || (op.alg == sum && count > 0x1p16F);
    if (outgrows) return LineKind::whole;
  }
  return op.alg == mul    ? LineKind::product
         : op.alg <= mean ? LineKind::summation
                          : LineKind::reduce;
}

}  // namespace

Reduction Traits<Reduction>::complete(Reduction op) {
  const Rules rules{name};
  rules.tensor("src", op.src);
  if (op.alg > ReductionAlg::norm_lp_power_p_sum) {
    invalid("{}: alg is {}; it must be a ReductionAlg", name, static_cast<int>(op.alg));
  }
  if (op.alg >= ReductionAlg::norm_lp_max) {
    if (!(op.p >= 1) || std::isinf(op.p)) {
      invalid("{}: p is {}; it must be finite and at least 1", name, op.p);
    }
    rules.not_negative("epsilon", op.epsilon);
  }
  const Dims& dims = op.src.dims();
  if (op.axes >> dims.size() != 0) {
    invalid("{}: axes is the mask {}; it must name only src's {} axes", name, op.axes, dims.size());
  }
  if (!op.dst.given()) {
    const Dims kept = along(dims, ~op.axes);
    op.dst = op.src.blocks().empty() ? op.src.dense(kept, op.src.dtype())
                                     : TensorDesc(kept, op.src.dtype());
  }
  rules.broadcasts("dst", op.dst, dims);
  if (op.axes != 0) rules.same_dims("dst", op.dst, "src without the axes", along(dims, ~op.axes));
  op.axes |= broadcast_axes(op.dst.dims(), dims);
  rules.post_ops(op.post_ops, op.dst);
  return op;
}

Arguments Traits<Reduction>::arguments(const Reduction& op) {
  return with_post_ops({{"src", op.src, Use::input}, output("dst", op.dst)}, op.post_ops);
}

LineProblem Traits<Reduction>::problem(const Reduction& op, const Arguments& arguments) {
  LineProblem p{{}, arguments};
  p.whole[LineSlots::x] = src;
  p.target_outputs[0] = dst;
  if (op.alg >= ReductionAlg::norm_lp_max) {
    p.formula = {.epsilon = op.epsilon,
                 .p = op.p,
                 .epsilon_root = static_cast<float>(std::pow(op.epsilon, 1.0 / op.p))};
  }
  p.formula.alg = op.alg;
  p.reduce_along(op.axes);
  p.kind = kind_of(op, p.formula.count);
  ChainBuilder builder(arguments);
  builder.post_ops(op.post_ops, post_ops, dst);
  p.chain = std::move(builder.chain);
  return p;
}

std::string Traits<Reduction>::line(const Reduction& op, Slots) {
  return text("--reduction --alg={} --p={} --eps={}{}{}{} {}:{}", treadle::name(op.alg), op.p,
              op.epsilon, types_and_tags("sdt", "stag", {&op.src}),
              types_and_tags("ddt", "dtag", {&op.dst}), post_ops_text(op.post_ops),
              shape_text(op.src.dims()), shape_text(op.dst.dims()));
}

}  // namespace treadle::detail
