// Recurrent networks. The backward pass gets its workspace from a real forward pass.

#include "ops/rnn.hpp"

#include <cmath>

#include "call.hpp"

namespace treadle::peer {
namespace {

using dnnl::algorithm;

struct RnnTensor {
  int argument;
  const TensorDesc& desc;
};

/// src_layer, src_iter, src_iter_c, weights_layer, weights_iter, bias, dst_layer, dst_iter and
/// dst_iter_c, or their gradients.
using RnnTensors = std::array<RnnTensor, 9>;

/// Makes the descriptor of a cell's forward pass or, given `diffs` and a hint, its backward pass.
template <class Vanilla, class Lstm, class Gru, class LbrGru, class Op, class... Last>
dnnl::primitive_desc_base describe_pass(const Call& call, const Op& op, dnnl::prop_kind kind,
                                        const auto& lists, const Last&... last) {
  constexpr std::array directions{dnnl::rnn_direction::unidirectional_left2right,
                                  dnnl::rnn_direction::unidirectional_right2left,
                                  dnnl::rnn_direction::bidirectional_concat,
                                  dnnl::rnn_direction::bidirectional_sum};
  constexpr std::array activations{algorithm::eltwise_tanh, algorithm::eltwise_relu,
                                   algorithm::eltwise_logistic};
  const auto make = [&]<class P>(const auto& first, const auto& pick) -> dnnl::primitive_desc_base {
    const auto tensors =
        std::apply([&](const auto&... list) { return std::tuple_cat(pick(list)...); }, lists);
    return std::make_from_tuple<typename P::primitive_desc>(std::tuple_cat(
        std::tuple(call.engine, kind), first,
        std::tuple(directions[static_cast<int>(op.direction)]), tensors, std::tuple(last...)));
  };
  const auto all = [](const RnnTensors& t) {
    return std::apply([](const auto&... each) { return std::tuple(describe(each.desc)...); }, t);
  };
  const auto without_cells = [&](const RnnTensors& t) {
    const auto [x, h, c, w, u, b, y, last_h, last_c] = all(t);
    return std::tuple(x, h, w, u, b, y, last_h);
  };
  switch (op.cell) {
    case RnnCell::lstm: return make.template operator()<Lstm>(std::tuple(), all);
    case RnnCell::gru: return make.template operator()<Gru>(std::tuple(), without_cells);
    case RnnCell::lbr_gru: return make.template operator()<LbrGru>(std::tuple(), without_cells);
    default:
      return make.template operator()<Vanilla>(
          std::tuple(activations[static_cast<int>(op.activation)]), without_cells);
  }
}

RnnTensors tensors_of(const Rnn& op) {
  return {{{DNNL_ARG_SRC_LAYER, op.src_layer},
           {DNNL_ARG_SRC_ITER, op.src_iter},
           {DNNL_ARG_SRC_ITER_C, op.src_iter_c},
           {DNNL_ARG_WEIGHTS_LAYER, op.weights_layer},
           {DNNL_ARG_WEIGHTS_ITER, op.weights_iter},
           {DNNL_ARG_BIAS, op.bias},
           {DNNL_ARG_DST_LAYER, op.dst_layer},
           {DNNL_ARG_DST_ITER, op.dst_iter},
           {DNNL_ARG_DST_ITER_C, op.dst_iter_c}}};
}

/// Adds each tensor in the layout that the primitive chose. Large weights would saturate the gates.
void add_all(Call& call, const RnnTensors& tensors) {
  for (const auto& [argument, desc] : tensors) {
    if (!desc.given()) continue;
    call.add(argument, desc, {}, desc.rank() == 5 ? 0.3F / std::sqrt(1.0F + desc.dims()[2]) : 0.3F);
    if (desc.is_any()) call.pack(argument);
  }
}

void start(Call& call, const dnnl::primitive_desc_base& desc) {
  call.description = desc;
  call.primitive = dnnl::primitive(desc.get());
}

void build_forward(Call& call, const Rnn& op) {
  if (op.variable_lengths || op.weights_deeper.given() || op.negative_slope != 0 ||
      op.join_each_layer || is_integer(op.src_layer.dtype())) {
    throw Refusal("the peer has no lengths, deeper weights, slope, joined layers or 8 bits");
  }
  using namespace dnnl;
  start(call, describe_pass<vanilla_rnn_forward, lstm_forward, gru_forward, lbr_gru_forward>(
                  call, op, op.training ? training : inference, std::tuple(tensors_of(op))));
  add_all(call, tensors_of(op));
  if (op.training) {
    call.arguments[DNNL_ARG_WORKSPACE] = call.allocate(call.description.workspace_desc());
  }
}

/// Each backward pass takes its own cell's kind of forward descriptor.
struct ForwardHint {
  dnnl::primitive_desc_base desc;

  template <class Typed>
  operator Typed() const {
    return Typed(desc.get());
  }
};

}  // namespace

void build(Call& call, const Rnn& op) { build_forward(call, op); }

void build(Call& call, const RnnBackward& op) {
  const Rnn forward = detail::Traits<Rnn>::complete({.cell = op.cell,
                                                     .activation = op.activation,
                                                     .negative_slope = op.negative_slope,
                                                     .direction = op.direction,
                                                     .join_each_layer = op.join_each_layer,
                                                     .src_layer = op.src_layer,
                                                     .src_iter = op.src_iter,
                                                     .src_iter_c = op.src_iter_c,
                                                     .weights_layer = op.weights_layer,
                                                     .weights_deeper = op.weights_deeper,
                                                     .weights_iter = op.weights_iter,
                                                     .bias = op.diff_bias,
                                                     .variable_lengths = op.variable_lengths,
                                                     .training = true});
  build_forward(call, forward);
  call.run();

  const auto like = [](const TensorDesc& diff, const TensorDesc& weights) {
    return weights.is_any() ? TensorDesc::any(diff.dims(), diff.dtype()) : diff;
  };
  const TensorDesc diff_layer = like(op.diff_weights_layer, op.weights_layer);
  const TensorDesc diff_iter = like(op.diff_weights_iter, op.weights_iter);
  const RnnTensors diffs{{{DNNL_ARG_DIFF_SRC_LAYER, op.diff_src_layer},
                          {DNNL_ARG_DIFF_SRC_ITER, op.diff_src_iter},
                          {DNNL_ARG_DIFF_SRC_ITER_C, op.diff_src_iter_c},
                          {DNNL_ARG_DIFF_WEIGHTS_LAYER, diff_layer},
                          {DNNL_ARG_DIFF_WEIGHTS_ITER, diff_iter},
                          {DNNL_ARG_DIFF_BIAS, op.diff_bias},
                          {DNNL_ARG_DIFF_DST_LAYER, op.diff_dst_layer},
                          {DNNL_ARG_DIFF_DST_ITER, op.diff_dst_iter},
                          {DNNL_ARG_DIFF_DST_ITER_C, op.diff_dst_iter_c}}};
  using namespace dnnl;
  start(call, describe_pass<vanilla_rnn_backward, lstm_backward, gru_backward, lbr_gru_backward>(
                  call, op, prop_kind::backward, std::tuple(tensors_of(forward), diffs),
                  ForwardHint{call.description}));
  add_all(call, tensors_of(forward));
  add_all(call, diffs);
}

}  // namespace treadle::peer
