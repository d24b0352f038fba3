#include "ops/reorder.hpp"

#include <array>

namespace treadle::detail {

Reorder Traits<Reorder>::complete(Reorder op) {
  const Rules rules{name};
  rules.given("src", op.src);
  rules.given("dst", op.dst);
  rules.same_dims("dst", op.dst, "src", op.src.dims());
  rules.post_ops(op.post_ops, op.dst);
  rules.quantization("src_quantization", op.src_quantization, op.src.rank());
  rules.quantization("dst_quantization", op.dst_quantization, op.dst.rank());
  if (op.rounding > Rounding::stochastic || op.overflow > Overflow::saturate) {
    invalid("reorder: rounding is {} and overflow {}; they must be values of their enums",
            static_cast<int>(op.rounding), static_cast<int>(op.overflow));
  }
  if (op.src.dtype() == DType::f64 || op.dst.dtype() == DType::f64) {
    for (const PostOp& post_op : op.post_ops) {
      if (const auto* function = std::get_if<Activation>(&post_op)) {
        invalid("reorder: post_ops has {}; with f64 it must have no eltwise function",
                treadle::name(function->alg));
      }
    }
  }
  return op;
}

Arguments Traits<Reorder>::arguments(const Reorder& op) {
  // The seed is 8 bytes, of which no kernel looks at the type.
  return with_post_ops(
      {input("src", op.src),
       output("dst", op.dst),
       {"seed", TensorDesc({1}, DType::f64),
        op.rounding == Rounding::stochastic ? Use::input : Use::none},
       scale_argument("src_quantization.scale", op.src_quantization, op.src),
       zero_point_argument("src_quantization.zero_point", op.src_quantization, op.src),
       scale_argument("dst_quantization.scale", op.dst_quantization, op.dst),
       zero_point_argument("dst_quantization.zero_point", op.dst_quantization, op.dst)},
      op.post_ops);
}

MapProblem Traits<Reorder>::problem(const Reorder& op, const Arguments& arguments) {
  ChainBuilder builder(arguments);
  builder.add({.action = Action::load}, src);
  builder.dequantize(src_scale);
  builder.post_ops(op.post_ops, post_ops, dst);
  builder.quantize(dst_scale);
  return {arguments,
          dst,
          std::move(builder.chain),
          builder.exact,
          {op.rounding, op.overflow},
          op.rounding == Rounding::stochastic ? seed : -1};
}

std::string Traits<Reorder>::line(const Reorder& op, Slots slots) {
  constexpr std::array modes{"", "toward_zero", "up", "down", "stochastic"};
  std::string rounding;
  if (op.rounding != Rounding::nearest_even) {
    rounding = text(" --attr-rounding-mode=dst:{}", modes[static_cast<int>(op.rounding)]);
  }
  return text("--reorder{}{}{}{}{}{}{} {}", types_and_tags("sdt", "stag", {&op.src}),
              types_and_tags("ddt", "dtag", {&op.dst}), post_ops_text(op.post_ops),
              quantization_text({{"src", op.src_quantization}, {"dst", op.dst_quantization}}),
              rounding, op.overflow == Overflow::saturate ? " --saturate=true" : "",
              in_place_text(slots[src], slots[dst]), shape_text(op.src.dims()));
}

}  // namespace treadle::detail
