// Group, batch and layer normalization.

#include "call.hpp"

namespace treadle::peer {
namespace {

using Flags = dnnl::normalization_flags;

template <class Norm>
Flags flags(const Call& call, const Norm& op) {
  if (op.parameter_type != DType::f32) throw Refusal("this peer's scale and shift are f32");
  Flags all = (op.statistics == Statistics::supplied ? Flags::use_global_stats : Flags::none) |
              (call.has("scale") || call.has("diff_scale") ? Flags::use_scale : Flags::none) |
              (call.has("shift") || call.has("diff_shift") ? Flags::use_shift : Flags::none);
  if constexpr (requires { op.rms; }) {
    if (op.normalized_axes != 1) throw Refusal("oneDNN normalizes one axis");
    if (op.rms) all |= Flags::rms_norm;
  }
  return all;
}

dnnl::prop_kind forward_kind(const Call& call) { return call.has("mean") ? training : inference; }

dnnl::prop_kind backward_kind(const Call& call) {
  return call.has("diff_scale") || call.has("diff_shift") ? dnnl::prop_kind::backward
                                                          : dnnl::prop_kind::backward_data;
}

/// Adds those of a norm's small arguments that its primitive takes.
void add_parameters(Call& call) {
  for (const int argument : {DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_DIFF_SCALE,
                             DNNL_ARG_DIFF_SHIFT, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE}) {
    const Desc desc = call.description.query_md(dnnl::query::exec_arg_md, argument);
    if (desc.is_zero()) continue;
    call.add(argument, TensorDesc(desc.get_dims(), DType::f32),
             argument == DNNL_ARG_VARIANCE ? std::optional(1.0) : std::nullopt);
  }
  const Desc workspace = call.description.workspace_desc();
  if (!workspace.is_zero()) call.arguments[DNNL_ARG_WORKSPACE] = {workspace, call.engine};
}

template <class Norm>
void add_attributes(Call& call, const Norm& op) {
  call.add_post_ops(op.post_ops);
  call.add_quantization(DNNL_ARG_SRC, "src", op.src, op.src_quantization);
  call.add_quantization(DNNL_ARG_DST, "dst", op.dst, op.dst_quantization);
}

template <class Norm>
void finish(Call& call, const Norm& op, const dnnl::primitive_desc_base& desc) {
  if constexpr (requires { op.diff_src; }) {
    call.finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
    call.add(DNNL_ARG_SRC, op.src);
  } else {
    call.finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
  }
  add_parameters(call);
}

}  // namespace

void build(Call& call, const GroupNorm& op) {
  add_attributes(call, op);
  finish(call, op,
         dnnl::group_normalization_forward::primitive_desc(
             call.engine, forward_kind(call), translate(op.src), translate(op.dst), op.groups,
             op.epsilon, flags(call, op), call.attributes));
}

void build(Call& call, const GroupNormBackward& op) {
  const Desc src = translate(op.src);
  const dnnl::group_normalization_forward::primitive_desc forward(
      call.engine, training, src, translate(op.diff_dst), op.groups, op.epsilon, flags(call, op));
  finish(call, op,
         dnnl::group_normalization_backward::primitive_desc(
             call.engine, backward_kind(call), translate(op.diff_src), translate(op.diff_dst), src,
             op.groups, op.epsilon, flags(call, op), forward));
}

void build(Call& call, const BatchNorm& op) {
  // oneDNN's own form of a lone ReLU is a flag.
  BatchNorm rest = op;
  const auto* last =
      op.post_ops.size() == 1 ? std::get_if<Activation>(op.post_ops.data()) : nullptr;
  const bool fused = last != nullptr && last->alg == EltwiseAlg::relu && last->alpha == 0;
  if (fused) rest.post_ops.clear();
  add_attributes(call, rest);
  finish(call, op,
         dnnl::batch_normalization_forward::primitive_desc(
             call.engine, forward_kind(call), translate(op.src), translate(op.dst), op.epsilon,
             flags(call, op) | (fused ? Flags::fuse_norm_relu : Flags::none), call.attributes));
}

void build(Call& call, const BatchNormBackward& op) {
  if (op.diff_residual.given()) throw Refusal("oneDNN fuses no addition on the CPU");
  const Desc src = translate(op.src);
  const Flags all = flags(call, op) | (op.dst.given() ? Flags::fuse_norm_relu : Flags::none);
  const dnnl::batch_normalization_forward::primitive_desc forward(
      call.engine, training, src, translate(op.diff_dst), op.epsilon, all);
  finish(call, op,
         dnnl::batch_normalization_backward::primitive_desc(
             call.engine, backward_kind(call), translate(op.diff_src), translate(op.diff_dst), src,
             op.epsilon, all, forward));
}

void build(Call& call, const LayerNorm& op) {
  if (op.residual.given()) throw Refusal("oneDNN adds no residual");
  add_attributes(call, op);
  finish(call, op,
         dnnl::layer_normalization_forward::primitive_desc(
             call.engine, forward_kind(call), translate(op.src), translate(op.dst),
             translate(op.moments), op.epsilon, flags(call, op), call.attributes));
}

void build(Call& call, const LayerNormBackward& op) {
  const Desc src = translate(op.src);
  const dnnl::layer_normalization_forward::primitive_desc forward(
      call.engine, training, src, translate(op.diff_dst), translate(op.moments), op.epsilon,
      flags(call, op));
  finish(call, op,
         dnnl::layer_normalization_backward::primitive_desc(
             call.engine, backward_kind(call), translate(op.diff_src), translate(op.diff_dst), src,
             translate(op.moments), op.epsilon, flags(call, op), forward));
}

}  // namespace treadle::peer
