#include "call.hpp"

namespace treadle::peer {

namespace {

template <class Norm>
dnnl::normalization_flags flags(const Call& call, const Norm& op) {
  using Flags = dnnl::normalization_flags;
  if (op.parameter_type != DType::f32) throw Refusal("oneDNN's scale and shift are f32");
  return (op.statistics == Statistics::supplied ? Flags::use_global_stats : Flags::none) |
         (call.has("scale") || call.has("diff_scale") ? Flags::use_scale : Flags::none) |
         (call.has("shift") || call.has("diff_shift") ? Flags::use_shift : Flags::none);
}

/// Adds those of a norm's small arguments that its primitive takes.
template <class Norm>
void add_parameters(Call& call, const Norm& op) {
  const auto takes = [&](int argument) {
    return !call.description.query_md(dnnl::query::exec_arg_md, argument).is_zero();
  };
  for (const int argument :
       {DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT}) {
    if (takes(argument)) call.add(argument, TensorDesc({op.src.dims()[1]}, DType::f32));
  }
  const TensorDesc statistics({op.src.dims()[0], op.groups}, DType::f32);
  if (takes(DNNL_ARG_MEAN)) call.add(DNNL_ARG_MEAN, statistics);
  if (takes(DNNL_ARG_VARIANCE)) call.add(DNNL_ARG_VARIANCE, statistics, 1);
}

}  // namespace

void build(Call& call, const GroupNorm& op) {
  call.add_post_ops(op.post_ops);
  call.add_quantization(DNNL_ARG_SRC, "src", op.src, op.src_quantization);
  call.add_quantization(DNNL_ARG_DST, "dst", op.dst, op.dst_quantization);
  const auto kind = call.has("mean") ? dnnl::prop_kind::forward_training : inference;
  const dnnl::group_normalization_forward::primitive_desc desc(
      call.engine, kind, translate(op.src), translate(op.dst), op.groups, op.epsilon,
      flags(call, op), call.attributes);
  call.finish(desc, DNNL_ARG_SRC, op.src, DNNL_ARG_DST, op.dst);
  add_parameters(call, op);
}

void build(Call& call, const GroupNormBackward& op) {
  const Desc src = translate(op.src);
  const dnnl::group_normalization_forward::primitive_desc forward(
      call.engine, training, src, translate(op.diff_dst), op.groups, op.epsilon, flags(call, op));
  const auto kind = call.has("diff_scale") || call.has("diff_shift")
                        ? dnnl::prop_kind::backward
                        : dnnl::prop_kind::backward_data;
  const dnnl::group_normalization_backward::primitive_desc desc(
      call.engine, kind, translate(op.diff_src), translate(op.diff_dst), src, op.groups, op.epsilon,
      flags(call, op), forward);
  call.finish(desc, DNNL_ARG_DIFF_DST, op.diff_dst, DNNL_ARG_DIFF_SRC, op.diff_src);
  call.add(DNNL_ARG_SRC, op.src);
  add_parameters(call, op);
}

}  // namespace treadle::peer
