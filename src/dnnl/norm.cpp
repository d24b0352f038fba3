// Batch, group and layer normalization.

#include "request.hpp"
#include "treadle/ops/batch_norm.hpp"
#include "treadle/ops/group_norm.hpp"
#include "treadle/ops/layer_norm.hpp"

using namespace treadle;
using namespace treadle::onednn;

namespace {

constexpr unsigned fused_flags = dnnl_fuse_norm_relu | dnnl_fuse_norm_add_relu;

/// `own_flags` are those that this normalization has and the others lack.
template <class Op>
Op norm_of(Request& r, Desc src, float epsilon, unsigned flags, unsigned own_flags) {
  if ((flags & ~(own_flags | dnnl_use_global_stats | dnnl_use_scale | dnnl_use_shift)) != 0) {
    unimplemented("this normalization doesn't take the flags " + std::to_string(flags));
  }
  r.fact(dnnl_query_epsilon_f32, epsilon);
  r.fact(dnnl_query_flags, static_cast<int>(flags));
  Op op{.src = r.input(DNNL_ARG_SRC, src), .epsilon = epsilon};
  require(op.src.rank() >= 2, "src must have at least 2 axes");
  if (flags & dnnl_use_global_stats) op.statistics = Statistics::supplied;
  return op;
}

void add_statistics(Request& r, Role role, unsigned flags, const dnnl_memory_desc& desc) {
  if (desc.type != dnnl_f32) unimplemented("the mean and the variance must be f32");
  if (!(flags & dnnl_rms_norm)) r.tensor(DNNL_ARG_MEAN, role, &desc);
  r.tensor(DNNL_ARG_VARIANCE, role, &desc);
}

template <class Op>
void add_forward(Request& r, Op& op, dnnl_prop_kind_t prop_kind, unsigned flags, Desc dst,
                 const dnnl_memory_desc& statistics, std::int64_t channels) {
  r.forward(prop_kind);
  op.dst = r.output(DNNL_ARG_DST, dst, op.src);
  op.src_quantization = r.single_scale(DNNL_ARG_SRC, op.src);
  op.dst_quantization = r.quantization(DNNL_ARG_DST, op.dst);
  const TensorDesc parameter({channels}, op.parameter_type);
  if (flags & dnnl_use_scale) r.inferred(DNNL_ARG_SCALE, Role::input, parameter);
  if (flags & dnnl_use_shift) r.inferred(DNNL_ARG_SHIFT, Role::input, parameter);
  if (op.statistics == Statistics::supplied) {
    add_statistics(r, Role::input, flags, statistics);
  } else if (prop_kind == dnnl_forward_training) {
    add_statistics(r, Role::output, flags, statistics);
  }
}

template <class Op>
void add_backward(Request& r, Op& op, dnnl_prop_kind_t prop_kind, unsigned flags, Desc diff_src,
                  Desc diff_dst, const dnnl_memory_desc& statistics, std::int64_t channels) {
  require(prop_kind == dnnl_backward || prop_kind == dnnl_backward_data,
          "prop_kind must be dnnl_backward or dnnl_backward_data");
  op.diff_dst = r.input(DNNL_ARG_DIFF_DST, diff_dst, op.src);
  op.diff_src = r.output(DNNL_ARG_DIFF_SRC, diff_src, op.src);
  add_statistics(r, Role::input, flags, statistics);
  const TensorDesc parameter({channels}, op.parameter_type);
  if (flags & dnnl_use_scale) r.inferred(DNNL_ARG_SCALE, Role::input, parameter);
  if (prop_kind == dnnl_backward_data) return;
  if (flags & dnnl_use_scale) r.inferred(DNNL_ARG_DIFF_SCALE, Role::output, parameter);
  if (flags & dnnl_use_shift) r.inferred(DNNL_ARG_DIFF_SHIFT, Role::output, parameter);
}

template <class Op>
typename Op::Args forward_args(const Call& c) {
  return {.src = c[DNNL_ARG_SRC],
          .scale = c[DNNL_ARG_SCALE],
          .shift = c[DNNL_ARG_SHIFT],
          .dst = c[DNNL_ARG_DST],
          .mean = c.as(Role::output, DNNL_ARG_MEAN),
          .variance = c.as(Role::output, DNNL_ARG_VARIANCE),
          .supplied_mean = c.as(Role::input, DNNL_ARG_MEAN),
          .supplied_variance = c.as(Role::input, DNNL_ARG_VARIANCE),
          .post_ops = c.post_ops(),
          .src_quantization = c.quantization(DNNL_ARG_SRC),
          .dst_quantization = c.quantization(DNNL_ARG_DST)};
}

template <class Op>
typename Op::Args backward_args(const Call& c) {
  return {.src = c[DNNL_ARG_SRC],
          .scale = c[DNNL_ARG_SCALE],
          .mean = c[DNNL_ARG_MEAN],
          .variance = c[DNNL_ARG_VARIANCE],
          .diff_dst = c[DNNL_ARG_DIFF_DST],
          .diff_src = c[DNNL_ARG_DIFF_SRC],
          .diff_scale = c[DNNL_ARG_DIFF_SCALE],
          .diff_shift = c[DNNL_ARG_DIFF_SHIFT]};
}

dnnl_memory_desc floats(const Dims& dims) { return desc_of({dims, DType::f32}); }

DType parameter_type(dnnl_data_type_t type) {
  if (type != dnnl_f32 && type != dnnl_bf16 && type != dnnl_f16) {
    unimplemented("scale and shift must be f32, bf16 or f16");
  }
  return dtype_of(type);
}

/// Sets what only layer normalization has, and returns the descriptor of its statistics. Unless the
/// caller chose their layout, they have the source's order of axes.
template <class Op>
dnnl_memory_desc add_moments(Op& op, unsigned flags, Desc given) {
  op.rms = (flags & dnnl_rms_norm) != 0;
  const auto outer = [&](const Dims& all) { return Dims(std::span(all.begin(), all.end() - 1)); };
  const Dims dims = outer(op.src.dims());
  if (is_given(given) && given->kind == dnnl_blocked) {
    op.moments = first_layout({given});
    return *given;
  }
  op.moments =
      op.src.blocks().empty()
          ? TensorDesc::strided(dims, DType::f32, outer(op.src.strides())).dense(DType::f32)
          : TensorDesc(dims, DType::f32);
  return desc_of(op.moments);
}

std::int64_t last_size(const TensorDesc& tensor) { return tensor.dims()[tensor.rank() - 1]; }

}  // namespace

extern "C" {

dnnl_status_t dnnl_batch_normalization_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind, Desc src,
    Desc dst, float epsilon, unsigned flags, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_batch_normalization, engine, attr, [&](Request& r) {
    auto op = norm_of<BatchNorm>(r, src, epsilon, flags, fused_flags);
    const std::int64_t channels = op.src.dims()[1];
    add_forward(r, op, prop_kind, flags, dst, floats({channels}), channels);
    if (flags & dnnl_fuse_norm_add_relu) {
      r.pd().post_op_operands.push_back(DNNL_ARG_SRC_1);
      op.post_ops.emplace_back(BinaryPostOp{BinaryAlg::add, r.input(DNNL_ARG_SRC_1, src)});
    }
    if (flags & fused_flags) op.post_ops.emplace_back(relu());
    if ((flags & fused_flags) && prop_kind == dnnl_forward_training) {
      // The gradient needs the ReLU's own result, so nothing may follow it.
      if (op.dst_quantization.scale || op.dst_quantization.zero_point) {
        unimplemented("in training, a fused ReLU takes no quantization");
      }
      const TensorDesc saved = op.dst.dense(op.dst.dtype());
      r.inferred(DNNL_ARG_WORKSPACE, Role::output, saved);
      r.pd().save_dst = plan(r.engine(), Reorder{.src = op.dst, .dst = saved});
    } else {
      for (const PostOp& post_op : r.post_ops(op.dst)) op.post_ops.push_back(post_op);
    }
    r.plan(op, forward_args<BatchNorm>);
  });
}

dnnl_status_t dnnl_batch_normalization_backward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind, Desc diff_src,
    Desc diff_dst, Desc src, float epsilon, unsigned flags, const_dnnl_primitive_desc_t hint,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_batch_normalization, engine, attr, [&](Request& r) {
    r.backward(prop_kind);
    auto op = norm_of<BatchNormBackward>(r, src, epsilon, flags, fused_flags);
    const std::int64_t channels = op.src.dims()[1];
    add_backward(r, op, prop_kind, flags, diff_src, diff_dst, floats({channels}), channels);
    if (flags & fused_flags) {
      op.dst = r.input(DNNL_ARG_WORKSPACE, hinted_workspace(hint, dnnl_batch_normalization));
    }
    if (flags & dnnl_fuse_norm_add_relu) {
      op.diff_residual = r.output(DNNL_ARG_DIFF_SRC_1, diff_src, op.src);
    }
    r.plan(op, [](const Call& c) {
      BatchNormBackward::Args args = backward_args<BatchNormBackward>(c);
      args.dst = c[DNNL_ARG_WORKSPACE];
      args.diff_residual = c[DNNL_ARG_DIFF_SRC_1];
      return args;
    });
  });
}

dnnl_status_t dnnl_group_normalization_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind, Desc src,
    Desc dst, dnnl_dim_t groups, float epsilon, unsigned flags, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_group_normalization, engine, attr, [&](Request& r) {
    auto op = norm_of<GroupNorm>(r, src, epsilon, flags, 0);
    r.fact(dnnl_query_group_size_s64, op.groups = groups);
    const Dims& dims = op.src.dims();
    add_forward(r, op, prop_kind, flags, dst, floats({dims[0], groups}), dims[1]);
    op.post_ops = r.post_ops(op.dst);
    r.plan(op, forward_args<GroupNorm>);
  });
}

dnnl_status_t dnnl_group_normalization_backward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind, Desc diff_src,
    Desc diff_dst, Desc src, dnnl_dim_t groups, float epsilon, unsigned flags,
    const_dnnl_primitive_desc_t /*hint*/, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_group_normalization, engine, attr, [&](Request& r) {
    r.backward(prop_kind);
    auto op = norm_of<GroupNormBackward>(r, src, epsilon, flags, 0);
    r.fact(dnnl_query_group_size_s64, op.groups = groups);
    const Dims& dims = op.src.dims();
    add_backward(r, op, prop_kind, flags, diff_src, diff_dst, floats({dims[0], groups}), dims[1]);
    r.plan(op, backward_args<GroupNormBackward>);
  });
}

dnnl_status_t dnnl_layer_normalization_forward_primitive_desc_create_v2(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind, Desc src,
    Desc dst, Desc statistics, dnnl_data_type_t scale_type, float epsilon, unsigned flags,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_layer_normalization, engine, attr, [&](Request& r) {
    auto op = norm_of<LayerNorm>(r, src, epsilon, flags, dnnl_rms_norm);
    if (flags & (dnnl_use_scale | dnnl_use_shift)) op.parameter_type = parameter_type(scale_type);
    add_forward(r, op, prop_kind, flags, dst, add_moments(op, flags, statistics),
                last_size(op.src));
    op.post_ops = r.post_ops(op.dst);
    r.plan(op, forward_args<LayerNorm>);
  });
}

dnnl_status_t dnnl_layer_normalization_backward_primitive_desc_create_v2(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind, Desc diff_src,
    Desc diff_dst, Desc src, Desc statistics, dnnl_data_type_t diff_scale_type,
    dnnl_data_type_t scale_type, float epsilon, unsigned flags,
    const_dnnl_primitive_desc_t /*hint*/, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_layer_normalization, engine, attr, [&](Request& r) {
    r.backward(prop_kind);
    auto op = norm_of<LayerNormBackward>(r, src, epsilon, flags, dnnl_rms_norm);
    if (flags & dnnl_use_scale) {
      op.parameter_type = parameter_type(scale_type);
      if (prop_kind == dnnl_backward && diff_scale_type != scale_type) {
        unimplemented("the scale and its gradient must have one type");
      }
    } else if ((flags & dnnl_use_shift) && prop_kind == dnnl_backward) {
      op.parameter_type = parameter_type(diff_scale_type);
    }
    add_backward(r, op, prop_kind, flags, diff_src, diff_dst, add_moments(op, flags, statistics),
                 last_size(op.src));
    r.plan(op, backward_args<LayerNormBackward>);
  });
}

dnnl_status_t dnnl_layer_normalization_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind, Desc src,
    Desc dst, Desc statistics, float epsilon, unsigned flags, const_dnnl_primitive_attr_t attr) {
  return dnnl_layer_normalization_forward_primitive_desc_create_v2(
      result, engine, prop_kind, src, dst, statistics, dnnl_f32, epsilon, flags, attr);
}

dnnl_status_t dnnl_layer_normalization_backward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind, Desc diff_src,
    Desc diff_dst, Desc src, Desc statistics, float epsilon, unsigned flags,
    const_dnnl_primitive_desc_t hint, const_dnnl_primitive_attr_t attr) {
  return dnnl_layer_normalization_backward_primitive_desc_create_v2(
      result, engine, prop_kind, diff_src, diff_dst, src, statistics, dnnl_f32, dnnl_f32, epsilon,
      flags, hint, attr);
}

}  // extern "C"
