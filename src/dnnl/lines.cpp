// Softmax and reduction.

#include "algorithms.hpp"
#include "request.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/softmax.hpp"

using namespace treadle;
using namespace treadle::onednn;

namespace {

template <class Op>
Op softmax_of(Request& r, dnnl_alg_kind_t alg, int axis) {
  require(axis >= 0, "softmax_axis is negative");
  r.fact(dnnl_query_alg_kind, alg);
  r.fact(dnnl_query_axis_s32, axis);
  return {.axis = axis,
          .log = translate<bool>(alg, {{dnnl_softmax_accurate, false}, {dnnl_softmax_log, true}})};
}

ReductionAlg reduction_alg(dnnl_alg_kind_t alg) {
  using enum ReductionAlg;
  return translate<ReductionAlg>(alg, {{dnnl_reduction_sum, sum},
                                       {dnnl_reduction_mean, mean},
                                       {dnnl_reduction_min, min},
                                       {dnnl_reduction_max, max},
                                       {dnnl_reduction_mul, mul},
                                       {dnnl_reduction_norm_lp_max, norm_lp_max},
                                       {dnnl_reduction_norm_lp_sum, norm_lp_sum},
                                       {dnnl_reduction_norm_lp_power_p_max, norm_lp_power_p_max},
                                       {dnnl_reduction_norm_lp_power_p_sum, norm_lp_power_p_sum}});
}

}  // namespace

extern "C" {

dnnl_status_t dnnl_softmax_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_alg_kind_t alg, Desc src, Desc dst, int axis, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_softmax, engine, attr, [&](Request& r) {
    r.forward(prop_kind);
    auto op = softmax_of<Softmax>(r, alg, axis);
    op.src = r.input(DNNL_ARG_SRC, src);
    op.dst = r.output(DNNL_ARG_DST, dst, op.src);
    op.post_ops = r.post_ops(op.dst);
    op.src_quantization = r.single_scale(DNNL_ARG_SRC, op.src);
    op.dst_quantization = r.quantization(DNNL_ARG_DST, op.dst);
    r.plan(op, [](const Call& c) -> Softmax::Args {
      return {.src = c[DNNL_ARG_SRC],
              .dst = c[DNNL_ARG_DST],
              .post_ops = c.post_ops(),
              .src_quantization = c.quantization(DNNL_ARG_SRC),
              .dst_quantization = c.quantization(DNNL_ARG_DST)};
    });
  });
}

dnnl_status_t dnnl_softmax_backward_primitive_desc_create(dnnl_primitive_desc_t* result,
                                                          dnnl_engine_t engine, dnnl_alg_kind_t alg,
                                                          Desc diff_src, Desc diff_dst, Desc dst,
                                                          int axis,
                                                          const_dnnl_primitive_desc_t /*hint*/,
                                                          const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_softmax, engine, attr, [&](Request& r) {
    r.backward();
    auto op = softmax_of<SoftmaxBackward>(r, alg, axis);
    const TensorDesc model = first_layout({dst, diff_dst, diff_src});
    op.dst = r.input(DNNL_ARG_DST, dst, model);
    op.diff_dst = r.input(DNNL_ARG_DIFF_DST, diff_dst, model);
    op.diff_src = r.output(DNNL_ARG_DIFF_SRC, diff_src, op.diff_dst);
    r.plan(op, [](const Call& c) -> SoftmaxBackward::Args {
      return {.dst = c[DNNL_ARG_DST],
              .diff_dst = c[DNNL_ARG_DIFF_DST],
              .diff_src = c[DNNL_ARG_DIFF_SRC]};
    });
  });
}

dnnl_status_t dnnl_reduction_primitive_desc_create(dnnl_primitive_desc_t* result,
                                                   dnnl_engine_t engine, dnnl_alg_kind_t alg,
                                                   Desc src, Desc dst, float p, float epsilon,
                                                   const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_reduction, engine, attr, [&](Request& r) {
    r.fact(dnnl_query_alg_kind, alg);
    r.fact(dnnl_query_p_f32, p);
    r.fact(dnnl_query_epsilon_f32, epsilon);
    Reduction op{.alg = reduction_alg(alg), .p = p, .epsilon = epsilon};
    op.src = r.input(DNNL_ARG_SRC, src);
    op.dst = r.output(DNNL_ARG_DST, dst, op.src);
    op.post_ops = r.post_ops(op.dst);
    r.plan(op, [](const Call& c) -> Reduction::Args {
      return {.src = c[DNNL_ARG_SRC], .dst = c[DNNL_ARG_DST], .post_ops = c.post_ops()};
    });
  });
}

}  // extern "C"
