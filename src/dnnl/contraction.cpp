// Matmul, inner product, convolution and deconvolution.

#include "treadle/ops/convolution.hpp"
#include "treadle/ops/deconvolution.hpp"
#include "treadle/ops/inner_product.hpp"
#include "treadle/ops/matmul.hpp"
#include "window.hpp"

using namespace treadle;
using namespace treadle::onednn;

namespace {

/// The four tensors of a pass, each of which may be a gradient, and its windows if it has any.
struct Layer {
  Desc src;
  Desc weights;
  Desc bias;
  Desc dst;
  WindowArrays window{};
};

/// The layout that `any` gives an activation.
template <class Op>
TensorDesc activation_model(const Layer& layer, Desc activation) {
  if constexpr (requires { &Op::strides; }) {
    return channels_last(activation);
  } else if constexpr (std::is_same_v<Op, Matmul>) {
    return {};
  } else {
    // An inner product is fastest if a sample is ordered like an output's weights.
    const TensorDesc weights = first_layout({layer.weights});
    const bool follows = activation == layer.src && weights.rank() > 2 &&
                         weights.blocks().empty() &&
                         weights.strides()[0] == std::ranges::max(weights.strides());
    return follows ? weights : channels_last(activation);
  }
}

template <class Op>
const Op& plan_layer(Request& r, Op& op, const Layer& layer, const TensorDesc& image,
                     typename PlannedRoutine<Op>::Fill fill) {
  if constexpr (requires { op.strides; }) layer.window.apply(r, op, image);
  op.math = r.math();
  return r.plan(op, fill);
}

template <class Op>
void build_forward(Request& r, const Layer& layer) {
  Op op;
  op.src = r.input(DNNL_ARG_SRC, layer.src, activation_model<Op>(layer, layer.src));
  op.weights = r.input(DNNL_ARG_WEIGHTS, layer.weights, plans_choice());
  op.dst = r.output(DNNL_ARG_DST, layer.dst, activation_model<Op>(layer, layer.dst));
  r.allow(Types::usual);
  op.bias = r.optional(DNNL_ARG_BIAS, Role::input, layer.bias);
  if (op.src.dtype() == DType::s32 || op.weights.dtype() == DType::s32) {
    unimplemented("Treadle multiplies no s32 tensors");
  }
  op.post_ops = r.post_ops(op.dst);
  op.src_quantization = r.quantization(DNNL_ARG_SRC, op.src);
  op.weights_quantization = r.quantization(DNNL_ARG_WEIGHTS, op.weights);
  op.dst_quantization = r.quantization(DNNL_ARG_DST, op.dst);
  const Op& planned = plan_layer(r, op, layer, op.src, [](const Call& c) -> typename Op::Args {
    return {.src = c[DNNL_ARG_SRC],
            .weights = c[DNNL_ARG_WEIGHTS],
            .bias = c[DNNL_ARG_BIAS],
            .dst = c[DNNL_ARG_DST],
            .post_ops = c.post_ops(),
            .src_quantization = c.quantization(DNNL_ARG_SRC),
            .weights_quantization = c.quantization(DNNL_ARG_WEIGHTS),
            .dst_quantization = c.quantization(DNNL_ARG_DST)};
  });
  r.settle(DNNL_ARG_WEIGHTS, planned.weights);
}

template <class Op>
void build_backward_data(Request& r, const Layer& layer) {
  r.backward(dnnl_backward_data);
  Op op;
  op.diff_src = r.output(DNNL_ARG_DIFF_SRC, layer.src, activation_model<Op>(layer, layer.src));
  op.weights = r.input(DNNL_ARG_WEIGHTS, layer.weights, plans_choice());
  op.diff_dst = r.input(DNNL_ARG_DIFF_DST, layer.dst, activation_model<Op>(layer, layer.dst));
  const Op& planned = plan_layer(r, op, layer, op.diff_src, [](const Call& c) -> typename Op::Args {
    return {.diff_src = c[DNNL_ARG_DIFF_SRC],
            .weights = c[DNNL_ARG_WEIGHTS],
            .diff_dst = c[DNNL_ARG_DIFF_DST]};
  });
  r.settle(DNNL_ARG_WEIGHTS, planned.weights);
}

template <class Op>
void build_backward_weights(Request& r, const Layer& layer) {
  r.backward(dnnl_backward_weights);
  Op op;
  op.src = r.input(DNNL_ARG_SRC, layer.src, activation_model<Op>(layer, layer.src));
  op.diff_weights = r.output(DNNL_ARG_DIFF_WEIGHTS, layer.weights, plans_choice());
  op.diff_bias = r.optional(DNNL_ARG_DIFF_BIAS, Role::output, layer.bias);
  op.diff_dst = r.input(DNNL_ARG_DIFF_DST, layer.dst, activation_model<Op>(layer, layer.dst));
  const Op& planned = plan_layer(r, op, layer, op.src, [](const Call& c) -> typename Op::Args {
    return {.src = c[DNNL_ARG_SRC],
            .diff_weights = c[DNNL_ARG_DIFF_WEIGHTS],
            .diff_bias = c[DNNL_ARG_DIFF_BIAS],
            .diff_dst = c[DNNL_ARG_DIFF_DST]};
  });
  r.settle(DNNL_ARG_DIFF_WEIGHTS, planned.diff_weights);
}

void build_matmul(Request& r, const Layer& layer) {
  r.allow(Types::with_fp8);
  const auto rebuild = [](Request& again, const dnnl_primitive_desc& pd) {
    build_matmul(again, {pd.desc(DNNL_ARG_SRC), pd.desc(DNNL_ARG_WEIGHTS), pd.desc(DNNL_ARG_BIAS),
                         pd.desc(DNNL_ARG_DST)});
  };
  r.allow_runtime_dims(rebuild, {{DNNL_ARG_SRC, layer.src},
                                 {DNNL_ARG_WEIGHTS, layer.weights},
                                 {DNNL_ARG_BIAS, layer.bias},
                                 {DNNL_ARG_DST, layer.dst}});
  build_forward<Matmul>(r, layer);
}

void direct_convolution(Request& r, dnnl_alg_kind_t alg) {
  if (alg == dnnl_convolution_winograd) unimplemented("Treadle has no Winograd convolution");
  require(alg == dnnl_convolution_direct || alg == dnnl_convolution_auto,
          "the algorithm is no convolution's");
  r.fact(dnnl_query_alg_kind, dnnl_convolution_direct);
}

void direct_deconvolution(Request& r, dnnl_alg_kind_t alg) {
  if (alg == dnnl_deconvolution_winograd) unimplemented("Treadle has no Winograd deconvolution");
  require(alg == dnnl_deconvolution_direct, "the algorithm is no deconvolution's");
  r.fact(dnnl_query_alg_kind, alg);
}

}  // namespace

extern "C" {

dnnl_status_t dnnl_matmul_primitive_desc_create(dnnl_primitive_desc_t* result, dnnl_engine_t engine,
                                                Desc src, Desc weights, Desc bias, Desc dst,
                                                const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_matmul, engine, attr,
                [&](Request& r) { build_matmul(r, {src, weights, bias, dst}); });
}

dnnl_status_t dnnl_inner_product_forward_primitive_desc_create(dnnl_primitive_desc_t* result,
                                                               dnnl_engine_t engine,
                                                               dnnl_prop_kind_t prop_kind, Desc src,
                                                               Desc weights, Desc bias, Desc dst,
                                                               const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_inner_product, engine, attr, [&](Request& r) {
    r.forward(prop_kind);
    build_forward<InnerProduct>(r, {src, weights, bias, dst});
  });
}

dnnl_status_t dnnl_inner_product_backward_data_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, Desc diff_src, Desc weights, Desc diff_dst,
    const_dnnl_primitive_desc_t /*hint*/, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_inner_product, engine, attr, [&](Request& r) {
    build_backward_data<InnerProductBackwardData>(r, {diff_src, weights, nullptr, diff_dst});
  });
}

dnnl_status_t dnnl_inner_product_backward_weights_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, Desc src, Desc diff_weights,
    Desc diff_bias, Desc diff_dst, const_dnnl_primitive_desc_t /*hint*/,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_inner_product, engine, attr, [&](Request& r) {
    build_backward_weights<InnerProductBackwardWeights>(r,
                                                        {src, diff_weights, diff_bias, diff_dst});
  });
}

dnnl_status_t dnnl_convolution_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_alg_kind_t alg, Desc src, Desc weights, Desc bias, Desc dst, const dnnl_dims_t strides,
    const dnnl_dims_t dilations, const dnnl_dims_t padding_l, const dnnl_dims_t padding_r,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_convolution, engine, attr, [&](Request& r) {
    r.forward(prop_kind);
    direct_convolution(r, alg);
    build_forward<Convolution>(
        r, {src, weights, bias, dst, {strides, dilations, padding_l, padding_r}});
  });
}

dnnl_status_t dnnl_convolution_backward_data_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_alg_kind_t alg, Desc diff_src,
    Desc weights, Desc diff_dst, const dnnl_dims_t strides, const dnnl_dims_t dilations,
    const dnnl_dims_t padding_l, const dnnl_dims_t padding_r, const_dnnl_primitive_desc_t /*hint*/,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_convolution, engine, attr, [&](Request& r) {
    direct_convolution(r, alg);
    build_backward_data<ConvolutionBackwardData>(
        r, {diff_src, weights, nullptr, diff_dst, {strides, dilations, padding_l, padding_r}});
  });
}

dnnl_status_t dnnl_convolution_backward_weights_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_alg_kind_t alg, Desc src,
    Desc diff_weights, Desc diff_bias, Desc diff_dst, const dnnl_dims_t strides,
    const dnnl_dims_t dilations, const dnnl_dims_t padding_l, const dnnl_dims_t padding_r,
    const_dnnl_primitive_desc_t /*hint*/, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_convolution, engine, attr, [&](Request& r) {
    direct_convolution(r, alg);
    build_backward_weights<ConvolutionBackwardWeights>(
        r, {src, diff_weights, diff_bias, diff_dst, {strides, dilations, padding_l, padding_r}});
  });
}

dnnl_status_t dnnl_deconvolution_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_alg_kind_t alg, Desc src, Desc weights, Desc bias, Desc dst, const dnnl_dims_t strides,
    const dnnl_dims_t dilations, const dnnl_dims_t padding_l, const dnnl_dims_t padding_r,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_deconvolution, engine, attr, [&](Request& r) {
    r.forward(prop_kind);
    direct_deconvolution(r, alg);
    build_forward<Deconvolution>(
        r, {src, weights, bias, dst, {strides, dilations, padding_l, padding_r}});
  });
}

dnnl_status_t dnnl_deconvolution_backward_data_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_alg_kind_t alg, Desc diff_src,
    Desc weights, Desc diff_dst, const dnnl_dims_t strides, const dnnl_dims_t dilations,
    const dnnl_dims_t padding_l, const dnnl_dims_t padding_r, const_dnnl_primitive_desc_t /*hint*/,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_deconvolution, engine, attr, [&](Request& r) {
    direct_deconvolution(r, alg);
    build_backward_data<DeconvolutionBackwardData>(
        r, {diff_src, weights, nullptr, diff_dst, {strides, dilations, padding_l, padding_r}});
  });
}

dnnl_status_t dnnl_deconvolution_backward_weights_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_alg_kind_t alg, Desc src,
    Desc diff_weights, Desc diff_bias, Desc diff_dst, const dnnl_dims_t strides,
    const dnnl_dims_t dilations, const dnnl_dims_t padding_l, const dnnl_dims_t padding_r,
    const_dnnl_primitive_desc_t /*hint*/, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_deconvolution, engine, attr, [&](Request& r) {
    direct_deconvolution(r, alg);
    build_backward_weights<DeconvolutionBackwardWeights>(
        r, {src, diff_weights, diff_bias, diff_dst, {strides, dilations, padding_l, padding_r}});
  });
}

}  // extern "C"
