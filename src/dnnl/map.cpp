// Eltwise, binary, sum and PReLU.

#include "algorithms.hpp"
#include "request.hpp"
#include "treadle/ops/binary.hpp"
#include "treadle/ops/eltwise.hpp"
#include "treadle/ops/prelu.hpp"
#include "treadle/ops/sum.hpp"

using namespace treadle;
using namespace treadle::onednn;

namespace {

Activation function_of(Request& r, dnnl_alg_kind_t alg, float alpha, float beta) {
  r.fact(dnnl_query_alg_kind, alg);
  r.fact(dnnl_query_alpha_f32, alpha);
  r.fact(dnnl_query_beta_f32, beta);
  return {eltwise_alg(alg), alpha, beta};
}

}  // namespace

extern "C" {

dnnl_status_t dnnl_eltwise_forward_primitive_desc_create(dnnl_primitive_desc_t* result,
                                                         dnnl_engine_t engine,
                                                         dnnl_prop_kind_t prop_kind,
                                                         dnnl_alg_kind_t alg, Desc src, Desc dst,
                                                         float alpha, float beta,
                                                         const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_eltwise, engine, attr, [&](Request& r) {
    r.forward(prop_kind);
    Eltwise op{.function = function_of(r, alg, alpha, beta)};
    op.src = r.input(DNNL_ARG_SRC, src);
    op.dst = r.output(DNNL_ARG_DST, dst, op.src);
    op.post_ops = r.post_ops(op.dst);
    r.plan(op, [](const Call& c) -> Eltwise::Args {
      return {.src = c[DNNL_ARG_SRC], .dst = c[DNNL_ARG_DST], .post_ops = c.post_ops()};
    });
  });
}

dnnl_status_t dnnl_eltwise_backward_primitive_desc_create(dnnl_primitive_desc_t* result,
                                                          dnnl_engine_t engine, dnnl_alg_kind_t alg,
                                                          Desc diff_src, Desc diff_dst, Desc data,
                                                          float alpha, float beta,
                                                          const_dnnl_primitive_desc_t /*hint*/,
                                                          const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_eltwise, engine, attr, [&](Request& r) {
    r.backward();
    EltwiseBackward op{.function = function_of(r, alg, alpha, beta)};
    const TensorDesc model = first_layout({data, diff_dst, diff_src});
    if (uses_dst(alg)) {
      op.dst = r.input(DNNL_ARG_DST, data, model);
    } else {
      op.src = r.input(DNNL_ARG_SRC, data, model);
    }
    op.diff_dst = r.input(DNNL_ARG_DIFF_DST, diff_dst, model);
    op.diff_src = r.output(DNNL_ARG_DIFF_SRC, diff_src, model);
    r.plan(op, [](const Call& c) -> EltwiseBackward::Args {
      return {.src = c[DNNL_ARG_SRC],
              .dst = c[DNNL_ARG_DST],
              .diff_dst = c[DNNL_ARG_DIFF_DST],
              .diff_src = c[DNNL_ARG_DIFF_SRC]};
    });
  });
}

dnnl_status_t dnnl_binary_primitive_desc_create_v2(dnnl_primitive_desc_t* result,
                                                   dnnl_engine_t engine, dnnl_alg_kind_t alg,
                                                   Desc src0, Desc src1, Desc src2, Desc dst,
                                                   const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_binary, engine, attr, [&](Request& r) {
    r.fact(dnnl_query_alg_kind, alg);
    Binary op{.alg = binary_alg(alg)};
    op.src0 = r.input(DNNL_ARG_SRC_0, src0);
    op.src1 = r.input(DNNL_ARG_SRC_1, src1, op.src0);
    if (op.alg == BinaryAlg::select) op.condition = r.input(DNNL_ARG_SRC_2, src2, op.src0);
    op.dst = r.output(DNNL_ARG_DST, dst, op.src0);
    op.post_ops = r.post_ops(op.dst);
    op.src0_quantization = r.quantization(DNNL_ARG_SRC_0, op.src0);
    op.src1_quantization = r.quantization(DNNL_ARG_SRC_1, op.src1);
    r.plan(op, [](const Call& c) -> Binary::Args {
      return {.src0 = c[DNNL_ARG_SRC_0],
              .src1 = c[DNNL_ARG_SRC_1],
              .dst = c[DNNL_ARG_DST],
              .condition = c[DNNL_ARG_SRC_2],
              .post_ops = c.post_ops(),
              .src0_quantization = c.quantization(DNNL_ARG_SRC_0),
              .src1_quantization = c.quantization(DNNL_ARG_SRC_1)};
    });
  });
}

dnnl_status_t dnnl_binary_primitive_desc_create(dnnl_primitive_desc_t* result, dnnl_engine_t engine,
                                                dnnl_alg_kind_t alg, Desc src0, Desc src1, Desc dst,
                                                const_dnnl_primitive_attr_t attr) {
  return dnnl_binary_primitive_desc_create_v2(result, engine, alg, src0, src1, nullptr, dst, attr);
}

dnnl_status_t dnnl_sum_primitive_desc_create(dnnl_primitive_desc_t* result, dnnl_engine_t engine,
                                             Desc dst, int count, const float* scales,
                                             const Desc* srcs, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_sum, engine, attr, [&](Request& r) {
    Sum op{.srcs = r.sources(count, srcs)};
    op.scales.assign(&at(scales, "scales"), scales + count);
    if (dst != nullptr) op.dst = r.output(DNNL_ARG_DST, dst, op.srcs[0]);
    const Sum& planned = r.plan(op, [](const Call& c) -> Sum::Args {
      return {.srcs = c.sources(), .dst = c[DNNL_ARG_DST]};
    });
    if (dst == nullptr) r.inferred(DNNL_ARG_DST, Role::output, planned.dst);
  });
}

dnnl_status_t dnnl_prelu_forward_primitive_desc_create(dnnl_primitive_desc_t* result,
                                                       dnnl_engine_t engine,
                                                       dnnl_prop_kind_t prop_kind, Desc src,
                                                       Desc weights, Desc dst,
                                                       const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_prelu, engine, attr, [&](Request& r) {
    r.forward(prop_kind);
    PRelu op{.src = r.input(DNNL_ARG_SRC, src)};
    op.slope = r.input(DNNL_ARG_WEIGHTS, weights, op.src);
    op.dst = r.output(DNNL_ARG_DST, dst, op.src);
    op.post_ops = r.post_ops(op.dst);
    r.plan(op, [](const Call& c) -> PRelu::Args {
      return {.src = c[DNNL_ARG_SRC],
              .slope = c[DNNL_ARG_WEIGHTS],
              .dst = c[DNNL_ARG_DST],
              .post_ops = c.post_ops()};
    });
  });
}

dnnl_status_t dnnl_prelu_backward_primitive_desc_create(dnnl_primitive_desc_t* result,
                                                        dnnl_engine_t engine, Desc src,
                                                        Desc weights, Desc diff_src,
                                                        Desc diff_weights, Desc diff_dst,
                                                        const_dnnl_primitive_desc_t /*hint*/,
                                                        const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_prelu, engine, attr, [&](Request& r) {
    r.backward(dnnl_backward);
    PReluBackward op{.src = r.input(DNNL_ARG_SRC, src)};
    op.slope = r.input(DNNL_ARG_WEIGHTS, weights, op.src);
    op.diff_dst = r.input(DNNL_ARG_DIFF_DST, diff_dst, op.src);
    op.diff_src = r.output(DNNL_ARG_DIFF_SRC, diff_src, op.src);
    op.diff_slope = r.output(DNNL_ARG_DIFF_WEIGHTS, diff_weights, op.slope);
    r.plan(op, [](const Call& c) -> PReluBackward::Args {
      return {.src = c[DNNL_ARG_SRC],
              .slope = c[DNNL_ARG_WEIGHTS],
              .diff_dst = c[DNNL_ARG_DIFF_DST],
              .diff_src = c[DNNL_ARG_DIFF_SRC],
              .diff_slope = c[DNNL_ARG_DIFF_WEIGHTS]};
    });
  });
}

}  // extern "C"
