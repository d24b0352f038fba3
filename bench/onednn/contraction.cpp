// Matmul, inner product, convolution and deconvolution.

#include <array>

#include "call.hpp"
#include "ops/traits.hpp"

namespace treadle::peer {
namespace {

using detail::Layer;
using detail::LayerPass;

template <class Op>
void add_attributes(Call& call, const Op& op) {
  call.add_post_ops(op.post_ops);
  call.add_quantization(DNNL_ARG_SRC, "src", op.src, op.src_quantization);
  call.add_quantization(DNNL_ARG_WEIGHTS, "weights", op.weights, op.weights_quantization);
  call.add_quantization(DNNL_ARG_DST, "dst", op.dst, op.dst_quantization);
}

/// Makes the primitive, and adds src, weights, bias and dst in the layouts that it chose.
template <class Op>
void finish(Call& call, const dnnl::primitive_desc_base& desc, const Op& op,
            const std::array<int, 4>& arguments) {
  call.description = desc;
  call.primitive = dnnl::primitive(desc.get());
  const std::array tensors{&op.src, &op.weights, &op.bias, &op.dst};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i]->given()) continue;
    call.add(arguments[i], *tensors[i]);
    if (tensors[i]->is_any()) call.pack(arguments[i]);
  }
}

constexpr std::array forward_arguments{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST};

/// `make<Primitive>(tensors, ...)` puts the algorithm and the window, if any, around the tensors.
template <class Forward, class Data, class Weights, class Make>
void build_layer(Call& call, const Layer& layer, const Make& make) {
  const Desc src = describe(layer.src);
  const Desc weights = describe(layer.weights);
  const Desc bias = describe(layer.bias);
  const Desc dst = describe(layer.dst);
  add_attributes(call, layer);
  const auto forward = make.template operator()<Forward>(
      std::tuple(layer.pass == LayerPass::forward ? inference : training),
      std::tuple(src, weights, bias, dst), call.attributes);
  if (layer.pass == LayerPass::forward) {
    finish(call, forward, layer, forward_arguments);
  } else if (layer.pass == LayerPass::data) {
    finish(call,
           make.template operator()<Data>(std::tuple(), std::tuple(src, weights, dst), forward),
           layer, {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, 0, DNNL_ARG_DIFF_DST});
  } else {
    finish(call,
           make.template operator()<Weights>(std::tuple(), std::tuple(src, weights, bias, dst),
                                             forward),
           layer, {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS, DNNL_ARG_DIFF_DST});
  }
}

template <class Forward, class Data, class Weights>
void build_window(Call& call, const Layer& layer, dnnl::algorithm algorithm) {
  const auto dims = [](const Dims& values, int less = 0) {
    dnnl::memory::dims result;
    for (const std::int64_t value : values) result.push_back(value - less);
    return result;
  };
  if (layer.groups > 1 && layer.output_axis() == 0) throw Refusal("oneDNN's groups are an axis");
  const std::tuple window(dims(layer.strides), dims(layer.dilations, 1), dims(layer.padding_begin),
                          dims(layer.padding_end));
  build_layer<Forward, Data, Weights>(
      call, layer, [&]<class P>(const auto& kind, const auto& tensors, const auto& last) {
        return std::make_from_tuple<typename P::primitive_desc>(
            std::tuple_cat(std::tuple(call.engine), kind, std::tuple(algorithm), tensors, window,
                           std::tuple(last)));
      });
}

void build_any(Call& call, const Layer& layer) {
  using namespace dnnl;
  if (layer.kind == detail::LayerKind::convolution) {
    build_window<convolution_forward, convolution_backward_data, convolution_backward_weights>(
        call, layer, algorithm::convolution_direct);
  } else if (layer.kind == detail::LayerKind::deconvolution) {
    build_window<deconvolution_forward, deconvolution_backward_data,
                 deconvolution_backward_weights>(call, layer, algorithm::deconvolution_direct);
  } else {
    build_layer<inner_product_forward, inner_product_backward_data, inner_product_backward_weights>(
        call, layer, [&]<class P>(const auto& kind, const auto& tensors, const auto& last) {
          return std::make_from_tuple<typename P::primitive_desc>(
              std::tuple_cat(std::tuple(call.engine), kind, tensors, std::tuple(last)));
        });
  }
}

template <class Op>
void build_op(Call& call, const Op& op) {
  build_any(call, detail::Traits<Op>::layer(op));
}

}  // namespace

void build(Call& call, const Matmul& planned) {
  const Matmul op = planned.runtime_rows
                        ? detail::Traits<Matmul>::with_rows(planned, call.problem.rows)
                        : planned;
  add_attributes(call, op);
  const dnnl::matmul::primitive_desc desc(call.engine, describe(op.src), describe(op.weights),
                                          describe(op.bias), describe(op.dst), call.attributes);
  finish(call, desc, op, forward_arguments);
}

void build(Call& call, const InnerProduct& op) { build_op(call, op); }
void build(Call& call, const InnerProductBackwardData& op) { build_op(call, op); }
void build(Call& call, const InnerProductBackwardWeights& op) { build_op(call, op); }
void build(Call& call, const Convolution& op) { build_op(call, op); }
void build(Call& call, const ConvolutionBackwardData& op) { build_op(call, op); }
void build(Call& call, const ConvolutionBackwardWeights& op) { build_op(call, op); }
void build(Call& call, const Deconvolution& op) { build_op(call, op); }
void build(Call& call, const DeconvolutionBackwardData& op) { build_op(call, op); }
void build(Call& call, const DeconvolutionBackwardWeights& op) { build_op(call, op); }

}  // namespace treadle::peer
