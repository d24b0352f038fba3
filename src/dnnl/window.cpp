// Pooling, resampling and local response normalization.

#include "window.hpp"

#include "algorithms.hpp"
#include "treadle/ops/lrn.hpp"
#include "treadle/ops/pooling.hpp"
#include "treadle/ops/resampling.hpp"

using namespace treadle;
using namespace treadle::onednn;

namespace {

template <class Op>
void set_pooling(Request& r, Op& op, const TensorDesc& image, dnnl_alg_kind_t alg,
                 const dnnl_dim_t* kernel, const WindowArrays& window) {
  r.fact(dnnl_query_alg_kind, alg);
  op.alg = translate<PoolingAlg>(
      alg, {{dnnl_pooling_max, PoolingAlg::max},
            {dnnl_pooling_avg_exclude_padding, PoolingAlg::average},
            {dnnl_pooling_avg_include_padding, PoolingAlg::average_with_padding}});
  op.kernel = r.spatial(dnnl_query_kernel, &at(kernel, "kernel"), image);
  window.apply(r, op, image);
}

ResamplingAlg resampling_alg(Request& r, dnnl_alg_kind_t alg, const TensorDesc& src,
                             const TensorDesc& dst) {
  std::array<float, DNNL_MAX_NDIMS> factors{};
  for (int axis = 2; axis < std::min(src.rank(), dst.rank()); ++axis) {
    factors[axis - 2] = static_cast<float>(1.0 * dst.dims()[axis] / src.dims()[axis]);
  }
  r.fact(dnnl_query_factors, factors);
  r.fact(dnnl_query_alg_kind, alg);
  return translate<ResamplingAlg>(alg, {{dnnl_resampling_nearest, ResamplingAlg::nearest},
                                        {dnnl_resampling_linear, ResamplingAlg::linear}});
}

/// The factors count only if the caller left the larger or smaller tensor out.
dnnl_memory_desc resampled(Desc src, const float* factors, Desc dst) {
  if (dst != nullptr) return *dst;
  require(factors != nullptr, "the destination and the factors are both null");
  Dims dims(at(src, "the source").shape());
  for (int axis = 2; axis < dims.size(); ++axis) {
    const double size = 1.0 * dims[axis] * factors[axis - 2];
    require(size >= 0 && size <= max_tensor_bytes, "a factor is out of range");
    dims[axis] = static_cast<std::int64_t>(size);
  }
  return shaped_desc(dims.size(), dims.begin(), src->type);
}

template <class Op>
Op lrn_of(Request& r, dnnl_alg_kind_t alg, dnnl_dim_t size, float alpha, float beta, float k) {
  r.allow(Types::floating);
  r.fact(dnnl_query_alg_kind, alg);
  r.fact(dnnl_query_local_size_s64, size);
  r.fact(dnnl_query_alpha_f32, alpha);
  r.fact(dnnl_query_beta_f32, beta);
  r.fact(dnnl_query_k_f32, k);
  return {.alg = translate<LrnAlg>(alg, {{dnnl_lrn_across_channels, LrnAlg::across_channels},
                                         {dnnl_lrn_within_channel, LrnAlg::within_channel}}),
          .size = size,
          .alpha = alpha,
          .beta = beta,
          .k = k};
}

}  // namespace

extern "C" {

dnnl_status_t dnnl_pooling_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_alg_kind_t alg, Desc src, Desc dst, const dnnl_dims_t strides, const dnnl_dims_t kernel,
    const dnnl_dims_t dilations, const dnnl_dims_t padding_l, const dnnl_dims_t padding_r,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_pooling, engine, attr, [&](Request& r) {
    r.forward(prop_kind);
    Pooling op{.src = r.input(DNNL_ARG_SRC, src)};
    op.dst = r.output(DNNL_ARG_DST, dst, op.src);
    set_pooling(r, op, op.src, alg, kernel, {strides, dilations, padding_l, padding_r});
    op.save_indices = op.alg == PoolingAlg::max && prop_kind == dnnl_forward_training;
    op.post_ops = r.post_ops(op.dst);
    const Pooling& planned = r.plan(op, [](const Call& c) -> Pooling::Args {
      return {.src = c[DNNL_ARG_SRC],
              .dst = c[DNNL_ARG_DST],
              .indices = c[DNNL_ARG_WORKSPACE],
              .post_ops = c.post_ops()};
    });
    if (op.save_indices) r.inferred(DNNL_ARG_WORKSPACE, Role::output, planned.indices);
  });
}

dnnl_status_t dnnl_pooling_backward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_alg_kind_t alg, Desc diff_src,
    Desc diff_dst, const dnnl_dims_t strides, const dnnl_dims_t kernel, const dnnl_dims_t dilations,
    const dnnl_dims_t padding_l, const dnnl_dims_t padding_r, const_dnnl_primitive_desc_t hint,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_pooling, engine, attr, [&](Request& r) {
    r.backward();
    const TensorDesc model = first_layout({diff_dst, hinted(hint, DNNL_ARG_DST), diff_src});
    PoolingBackward op{.diff_src = r.output(DNNL_ARG_DIFF_SRC, diff_src, model),
                       .diff_dst = r.input(DNNL_ARG_DIFF_DST, diff_dst, model)};
    set_pooling(r, op, op.diff_src, alg, kernel, {strides, dilations, padding_l, padding_r});
    if (op.alg == PoolingAlg::max) {
      r.allow(Types::usual);
      op.indices = r.input(DNNL_ARG_WORKSPACE, hinted_workspace(hint, dnnl_pooling));
    }
    r.plan(op, [](const Call& c) -> PoolingBackward::Args {
      return {.diff_dst = c[DNNL_ARG_DIFF_DST],
              .indices = c[DNNL_ARG_WORKSPACE],
              .diff_src = c[DNNL_ARG_DIFF_SRC]};
    });
  });
}

dnnl_status_t dnnl_resampling_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_alg_kind_t alg, const float* factors, Desc src, Desc dst,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_resampling, engine, attr, [&](Request& r) {
    r.forward(prop_kind);
    Resampling op{.src = r.input(DNNL_ARG_SRC, src)};
    const dnnl_memory_desc sized = resampled(src, factors, dst);
    op.dst = r.output(DNNL_ARG_DST, &sized, op.src);
    op.alg = resampling_alg(r, alg, op.src, op.dst);
    op.post_ops = r.post_ops(op.dst);
    r.plan(op, [](const Call& c) -> Resampling::Args {
      return {.src = c[DNNL_ARG_SRC], .dst = c[DNNL_ARG_DST], .post_ops = c.post_ops()};
    });
  });
}

dnnl_status_t dnnl_resampling_backward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_alg_kind_t alg, const float* factors,
    Desc diff_src, Desc diff_dst, const_dnnl_primitive_desc_t hint,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_resampling, engine, attr, [&](Request& r) {
    r.backward();
    const TensorDesc model = first_layout({diff_dst, diff_src, hinted(hint, DNNL_ARG_DST)});
    ResamplingBackward op{.diff_src = r.output(DNNL_ARG_DIFF_SRC, diff_src, model)};
    const dnnl_memory_desc sized = resampled(diff_src, factors, diff_dst);
    op.diff_dst = r.input(DNNL_ARG_DIFF_DST, &sized, model);
    op.alg = resampling_alg(r, alg, op.diff_src, op.diff_dst);
    r.plan(op, [](const Call& c) -> ResamplingBackward::Args {
      return {.diff_dst = c[DNNL_ARG_DIFF_DST], .diff_src = c[DNNL_ARG_DIFF_SRC]};
    });
  });
}

dnnl_status_t dnnl_lrn_forward_primitive_desc_create(dnnl_primitive_desc_t* result,
                                                     dnnl_engine_t engine,
                                                     dnnl_prop_kind_t prop_kind,
                                                     dnnl_alg_kind_t alg, Desc src, Desc dst,
                                                     dnnl_dim_t size, float alpha, float beta,
                                                     float k, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_lrn, engine, attr, [&](Request& r) {
    r.forward(prop_kind);
    auto op = lrn_of<Lrn>(r, alg, size, alpha, beta, k);
    op.src = r.input(DNNL_ARG_SRC, src);
    op.dst = r.output(DNNL_ARG_DST, dst, op.src);
    op.post_ops = r.post_ops(op.dst);
    r.plan(op, [](const Call& c) -> Lrn::Args {
      return {.src = c[DNNL_ARG_SRC], .dst = c[DNNL_ARG_DST], .post_ops = c.post_ops()};
    });
  });
}

dnnl_status_t dnnl_lrn_backward_primitive_desc_create(dnnl_primitive_desc_t* result,
                                                      dnnl_engine_t engine, dnnl_alg_kind_t alg,
                                                      Desc diff_src, Desc diff_dst, Desc src,
                                                      dnnl_dim_t size, float alpha, float beta,
                                                      float k, const_dnnl_primitive_desc_t /*hint*/,
                                                      const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_lrn, engine, attr, [&](Request& r) {
    r.backward();
    auto op = lrn_of<LrnBackward>(r, alg, size, alpha, beta, k);
    op.src = r.input(DNNL_ARG_SRC, src);
    op.diff_dst = r.input(DNNL_ARG_DIFF_DST, diff_dst, op.src);
    op.diff_src = r.output(DNNL_ARG_DIFF_SRC, diff_src, op.src);
    r.plan(op, [](const Call& c) -> LrnBackward::Args {
      return {.src = c[DNNL_ARG_SRC],
              .diff_dst = c[DNNL_ARG_DIFF_DST],
              .diff_src = c[DNNL_ARG_DIFF_SRC]};
    });
  });
}

}  // extern "C"
