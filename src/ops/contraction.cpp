#include "ops/contraction.hpp"

#include "ops/math_mode.hpp"

namespace treadle::detail {

Argument separate_input(const char* name, const TensorDesc& desc) {
  return {name, desc, desc.given() ? Use::input : Use::none};
}

void check_math(const Rules& rules, MathMode math) {
  if (math > MathMode::any) {
    invalid("{}: math is {}; it must be a MathMode", rules.primitive, static_cast<int>(math));
  }
}

TensorDesc along_axis(const TensorDesc& desc, int axis, int rank) {
  Dims dims(std::vector<std::int64_t>(rank, 1));
  Dims strides = dims;
  dims[axis] = desc.elements();
  if (desc.rank() == 1) strides[axis] = desc.strides()[0];
  std::vector<Block> blocks(desc.blocks().begin(), desc.blocks().end());
  for (Block& block : blocks) block.axis = axis;
  return TensorDesc::strided(dims, desc.dtype(), strides, blocks);
}

void set_forward(ContractionProblem& problem, const PostOps& post_ops, bool src_scale_waits,
                 bool weights_scale_waits) {
  using Slot = ContractionSlots;
  const auto is_used = [&](int slot) { return problem.tensors[slot].use != Use::none; };
  ChainBuilder builder(problem.tensors);
  const auto factor = [&](int slot, int scale, bool waits) {
    if (is_used(scale) && waits) {
      builder.add({.action = Action::binary, .binary = BinaryAlg::mul}, scale);
      builder.exact = false;
    }
    return Factor{slot, is_used(scale) && !waits ? scale : -1, is_used(scale + 1) ? scale + 1 : -1};
  };
  problem.a = factor(Slot::src, Slot::src_scale, src_scale_waits);
  problem.b = factor(Slot::weights, Slot::weights_scale, weights_scale_waits);
  problem.dst = Slot::dst;
  if (is_used(Slot::bias)) {
    builder.add({.action = Action::binary, .binary = BinaryAlg::add}, Slot::bias);
  }
  builder.post_ops(post_ops, Slot::post_ops, Slot::dst);
  builder.quantize(Slot::dst_scale);
  problem.chain = std::move(builder.chain);
  problem.exact = builder.exact;
}

std::string tensors_text(const TensorDesc& src, const TensorDesc& weights, const TensorDesc& bias,
                         const TensorDesc& dst, MathMode math) {
  return text(" --dt={}:{}:{}{} --stag={} --wtag={} --dtag={}{}", name(src.dtype()),
              name(weights.dtype()), name(dst.dtype()),
              bias.given() ? text(" --bia-dt={}", name(bias.dtype())) : "", src.tag(),
              weights.is_any() ? "any" : weights.tag(), dst.tag(), math_text(math));
}

}  // namespace treadle::detail
