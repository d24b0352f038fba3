// Recurrent networks.

#include "treadle/ops/rnn.hpp"

#include "algorithms.hpp"
#include "request.hpp"

using namespace treadle;
using namespace treadle::onednn;

namespace {

struct Cell {
  dnnl_alg_kind_t kind;
  dnnl_rnn_direction_t direction;
  unsigned flags;
  dnnl_alg_kind_t activation = dnnl_eltwise_tanh;
  float alpha = 0;
  float beta = 0;
};

/// A network's tensors, or their gradients.
struct Tensors {
  Desc src_layer;
  Desc src_iter;
  Desc weights_layer;
  Desc weights_iter;
  Desc bias;
  Desc dst_layer;
  Desc dst_iter;
  Desc src_iter_c = nullptr;
  Desc dst_iter_c = nullptr;
  Desc peephole = nullptr;
  Desc projection = nullptr;
};

RnnDirection direction_of(dnnl_rnn_direction_t direction) {
  switch (direction) {
    case dnnl_unidirectional_left2right: return RnnDirection::left_to_right;
    case dnnl_unidirectional_right2left: return RnnDirection::right_to_left;
    case dnnl_bidirectional_concat: return RnnDirection::concat;
    case dnnl_bidirectional_sum: return RnnDirection::sum;
    default: invalid("direction is no RNN's direction");
  }
}

/// The cell and the inputs, which both passes have.
template <class Op>
Op rnn_of(Request& r, const Cell& cell, const Tensors& tensors) {
  if (is_given(tensors.peephole)) unimplemented("Treadle has no LSTM with peepholes");
  if (is_given(tensors.projection)) unimplemented("Treadle has no LSTM with a projection");
  if ((cell.flags & ~dnnl_rnn_flags_diff_weights_overwrite) != 0) {
    unimplemented("an RNN doesn't take the flags " + std::to_string(cell.flags));
  }
  r.fact(dnnl_query_cell_kind, cell.kind);
  r.fact(dnnl_query_direction, cell.direction);
  Op op;
  op.cell = translate<RnnCell>(cell.kind, {{dnnl_vanilla_rnn, RnnCell::vanilla},
                                           {dnnl_vanilla_lstm, RnnCell::lstm},
                                           {dnnl_vanilla_gru, RnnCell::gru},
                                           {dnnl_lbr_gru, RnnCell::lbr_gru}});
  op.direction = direction_of(cell.direction);
  if (op.cell == RnnCell::vanilla) {
    r.fact(dnnl_query_activation_kind, cell.activation);
    r.fact(dnnl_query_alpha_f32, cell.alpha);
    r.fact(dnnl_query_beta_f32, cell.beta);
    op.activation = translate<RnnActivation>(cell.activation,
                                             {{dnnl_eltwise_tanh, RnnActivation::tanh},
                                              {dnnl_eltwise_relu, RnnActivation::relu},
                                              {dnnl_eltwise_logistic, RnnActivation::logistic}});
    if (op.activation == RnnActivation::relu) op.negative_slope = cell.alpha;
    if (op.negative_slope < 0) unimplemented("the slope of an RNN's ReLU must be at least 0");
  }
  op.src_layer = r.input(DNNL_ARG_SRC_LAYER, tensors.src_layer);
  op.src_iter = r.optional(DNNL_ARG_SRC_ITER, Role::input, tensors.src_iter);
  op.src_iter_c = r.optional(DNNL_ARG_SRC_ITER_C, Role::input, tensors.src_iter_c);
  op.weights_layer = r.input(DNNL_ARG_WEIGHTS_LAYER, tensors.weights_layer, plans_choice());
  op.weights_iter = r.input(DNNL_ARG_WEIGHTS_ITER, tensors.weights_iter, plans_choice());
  op.math = r.math();
  return op;
}

template <class Op>
void settle(Request& r, const Op& planned, Role workspace_role) {
  r.settle(DNNL_ARG_WEIGHTS_LAYER, planned.weights_layer);
  r.settle(DNNL_ARG_WEIGHTS_ITER, planned.weights_iter);
  if (planned.workspace.given()) r.inferred(DNNL_ARG_WORKSPACE, workspace_role, planned.workspace);
}

void build_forward(Request& r, dnnl_prop_kind_t prop_kind, const Cell& cell,
                   const Tensors& tensors) {
  r.forward(prop_kind);
  auto op = rnn_of<Rnn>(r, cell, tensors);
  op.training = prop_kind == dnnl_forward_training;
  op.bias = r.optional(DNNL_ARG_BIAS, Role::input, tensors.bias);
  op.dst_layer = r.output(DNNL_ARG_DST_LAYER, tensors.dst_layer);
  op.dst_iter = r.optional(DNNL_ARG_DST_ITER, Role::output, tensors.dst_iter);
  op.dst_iter_c = r.optional(DNNL_ARG_DST_ITER_C, Role::output, tensors.dst_iter_c);
  // A stack passes one buffer from layer to layer. A decoder keeps its state and its context in one
  // tensor, and overwrites the state.
  const auto results = {DNNL_ARG_DST_LAYER, DNNL_ARG_DST_ITER, DNNL_ARG_DST_ITER_C};
  r.allow_overlap(DNNL_ARG_SRC_LAYER, results);
  r.allow_overlap(DNNL_ARG_SRC_ITER, results, DNNL_ARG_DST_ITER);
  r.allow_overlap(DNNL_ARG_SRC_ITER_C, results, DNNL_ARG_DST_ITER_C);
  if (is_integer(op.src_layer.dtype()) != is_integer(op.weights_layer.dtype())) {
    unimplemented("src_layer and the weights must both be floats, or both have 8 bits");
  }
  if (is_integer(op.src_layer.dtype())) {
    if (op.training) unimplemented("an RNN of 8 bits is for inference");
    // oneDNN's scales multiply on the way to integers, and Treadle's on the way back.
    const RnnDataScale data = r.attr().rnn_data.value_or(RnnDataScale{});
    op.data_scale = 1 / data.scale;
    op.data_zero_point = data.shift;
    op.weights_quantization = r.rnn_weights_quantization(op.weights_layer, true);
    r.take_rnn_scales();
  }
  const Rnn& planned = r.plan(op, [](const Call& c) -> Rnn::Args {
    return {.src_layer = c[DNNL_ARG_SRC_LAYER],
            .src_iter = c[DNNL_ARG_SRC_ITER],
            .src_iter_c = c[DNNL_ARG_SRC_ITER_C],
            .weights_layer = c[DNNL_ARG_WEIGHTS_LAYER],
            .weights_iter = c[DNNL_ARG_WEIGHTS_ITER],
            .bias = c[DNNL_ARG_BIAS],
            .dst_layer = c[DNNL_ARG_DST_LAYER],
            .dst_iter = c[DNNL_ARG_DST_ITER],
            .dst_iter_c = c[DNNL_ARG_DST_ITER_C],
            .workspace = c[DNNL_ARG_WORKSPACE],
            .weights_quantization = {.scale = c[rnn_weights_scales]}};
  });
  settle(r, planned, Role::output);
}

void build_backward(Request& r, dnnl_prop_kind_t prop_kind, const Cell& cell,
                    const Tensors& tensors, const Tensors& diffs) {
  require(prop_kind == dnnl_backward, "prop_kind must be dnnl_backward");
  r.backward(prop_kind);
  auto op = rnn_of<RnnBackward>(r, cell, tensors);
  op.accumulate = (cell.flags & dnnl_rnn_flags_diff_weights_overwrite) == 0;
  r.optional(DNNL_ARG_BIAS, Role::unread, tensors.bias);
  r.tensor(DNNL_ARG_DST_LAYER, Role::unread, tensors.dst_layer);
  r.optional(DNNL_ARG_DST_ITER, Role::unread, tensors.dst_iter);
  r.optional(DNNL_ARG_DST_ITER_C, Role::unread, tensors.dst_iter_c);
  op.diff_dst_layer = r.input(DNNL_ARG_DIFF_DST_LAYER, diffs.dst_layer);
  op.diff_dst_iter = r.optional(DNNL_ARG_DIFF_DST_ITER, Role::input, diffs.dst_iter);
  op.diff_dst_iter_c = r.optional(DNNL_ARG_DIFF_DST_ITER_C, Role::input, diffs.dst_iter_c);
  op.diff_src_layer = r.output(DNNL_ARG_DIFF_SRC_LAYER, diffs.src_layer);
  op.diff_src_iter = r.optional(DNNL_ARG_DIFF_SRC_ITER, Role::output, diffs.src_iter);
  op.diff_src_iter_c = r.optional(DNNL_ARG_DIFF_SRC_ITER_C, Role::output, diffs.src_iter_c);
  op.diff_weights_layer = r.output(DNNL_ARG_DIFF_WEIGHTS_LAYER, diffs.weights_layer);
  op.diff_weights_iter = r.output(DNNL_ARG_DIFF_WEIGHTS_ITER, diffs.weights_iter);
  op.diff_bias = r.optional(DNNL_ARG_DIFF_BIAS, Role::output, diffs.bias);
  const auto results = {DNNL_ARG_DIFF_SRC_LAYER, DNNL_ARG_DIFF_SRC_ITER, DNNL_ARG_DIFF_SRC_ITER_C};
  r.allow_overlap(DNNL_ARG_DIFF_DST_LAYER, results);
  r.allow_overlap(DNNL_ARG_DIFF_DST_ITER, results, DNNL_ARG_DIFF_SRC_ITER);
  r.allow_overlap(DNNL_ARG_DIFF_DST_ITER_C, results, DNNL_ARG_DIFF_SRC_ITER_C);
  const RnnBackward& planned = r.plan(op, [](const Call& c) -> RnnBackward::Args {
    return {.src_layer = c[DNNL_ARG_SRC_LAYER],
            .src_iter = c[DNNL_ARG_SRC_ITER],
            .src_iter_c = c[DNNL_ARG_SRC_ITER_C],
            .weights_layer = c[DNNL_ARG_WEIGHTS_LAYER],
            .weights_iter = c[DNNL_ARG_WEIGHTS_ITER],
            .workspace = c[DNNL_ARG_WORKSPACE],
            .diff_dst_layer = c[DNNL_ARG_DIFF_DST_LAYER],
            .diff_dst_iter = c[DNNL_ARG_DIFF_DST_ITER],
            .diff_dst_iter_c = c[DNNL_ARG_DIFF_DST_ITER_C],
            .diff_src_layer = c[DNNL_ARG_DIFF_SRC_LAYER],
            .diff_src_iter = c[DNNL_ARG_DIFF_SRC_ITER],
            .diff_src_iter_c = c[DNNL_ARG_DIFF_SRC_ITER_C],
            .diff_weights_layer = c[DNNL_ARG_DIFF_WEIGHTS_LAYER],
            .diff_weights_iter = c[DNNL_ARG_DIFF_WEIGHTS_ITER],
            .diff_bias = c[DNNL_ARG_DIFF_BIAS]};
  });
  settle(r, planned, Role::input);
}

}  // namespace

extern "C" {

dnnl_status_t dnnl_vanilla_rnn_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_alg_kind_t activation, dnnl_rnn_direction_t direction, Desc src_layer, Desc src_iter,
    Desc weights_layer, Desc weights_iter, Desc bias, Desc dst_layer, Desc dst_iter, unsigned flags,
    float alpha, float beta, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_rnn, engine, attr, [&](Request& r) {
    build_forward(r, prop_kind, {dnnl_vanilla_rnn, direction, flags, activation, alpha, beta},
                  {src_layer, src_iter, weights_layer, weights_iter, bias, dst_layer, dst_iter});
  });
}

dnnl_status_t dnnl_vanilla_rnn_backward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_alg_kind_t activation, dnnl_rnn_direction_t direction, Desc src_layer, Desc src_iter,
    Desc weights_layer, Desc weights_iter, Desc bias, Desc dst_layer, Desc dst_iter,
    Desc diff_src_layer, Desc diff_src_iter, Desc diff_weights_layer, Desc diff_weights_iter,
    Desc diff_bias, Desc diff_dst_layer, Desc diff_dst_iter, unsigned flags, float alpha,
    float beta, const_dnnl_primitive_desc_t /*hint*/, const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_rnn, engine, attr, [&](Request& r) {
    build_backward(r, prop_kind, {dnnl_vanilla_rnn, direction, flags, activation, alpha, beta},
                   {src_layer, src_iter, weights_layer, weights_iter, bias, dst_layer, dst_iter},
                   {diff_src_layer, diff_src_iter, diff_weights_layer, diff_weights_iter, diff_bias,
                    diff_dst_layer, diff_dst_iter});
  });
}

dnnl_status_t dnnl_lstm_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_rnn_direction_t direction, Desc src_layer, Desc src_iter, Desc src_iter_c,
    Desc weights_layer, Desc weights_iter, Desc peephole, Desc projection, Desc bias,
    Desc dst_layer, Desc dst_iter, Desc dst_iter_c, unsigned flags,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_rnn, engine, attr, [&](Request& r) {
    build_forward(r, prop_kind, {dnnl_vanilla_lstm, direction, flags},
                  {src_layer, src_iter, weights_layer, weights_iter, bias, dst_layer, dst_iter,
                   src_iter_c, dst_iter_c, peephole, projection});
  });
}

dnnl_status_t dnnl_lstm_backward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_rnn_direction_t direction, Desc src_layer, Desc src_iter, Desc src_iter_c,
    Desc weights_layer, Desc weights_iter, Desc peephole, Desc projection, Desc bias,
    Desc dst_layer, Desc dst_iter, Desc dst_iter_c, Desc diff_src_layer, Desc diff_src_iter,
    Desc diff_src_iter_c, Desc diff_weights_layer, Desc diff_weights_iter, Desc diff_peephole,
    Desc diff_projection, Desc diff_bias, Desc diff_dst_layer, Desc diff_dst_iter,
    Desc diff_dst_iter_c, unsigned flags, const_dnnl_primitive_desc_t /*hint*/,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_rnn, engine, attr, [&](Request& r) {
    build_backward(r, prop_kind, {dnnl_vanilla_lstm, direction, flags},
                   {src_layer, src_iter, weights_layer, weights_iter, bias, dst_layer, dst_iter,
                    src_iter_c, dst_iter_c, peephole, projection},
                   {diff_src_layer, diff_src_iter, diff_weights_layer, diff_weights_iter, diff_bias,
                    diff_dst_layer, diff_dst_iter, diff_src_iter_c, diff_dst_iter_c, diff_peephole,
                    diff_projection});
  });
}

dnnl_status_t dnnl_gru_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_rnn_direction_t direction, Desc src_layer, Desc src_iter, Desc weights_layer,
    Desc weights_iter, Desc bias, Desc dst_layer, Desc dst_iter, unsigned flags,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_rnn, engine, attr, [&](Request& r) {
    build_forward(r, prop_kind, {dnnl_vanilla_gru, direction, flags},
                  {src_layer, src_iter, weights_layer, weights_iter, bias, dst_layer, dst_iter});
  });
}

dnnl_status_t dnnl_gru_backward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_rnn_direction_t direction, Desc src_layer, Desc src_iter, Desc weights_layer,
    Desc weights_iter, Desc bias, Desc dst_layer, Desc dst_iter, Desc diff_src_layer,
    Desc diff_src_iter, Desc diff_weights_layer, Desc diff_weights_iter, Desc diff_bias,
    Desc diff_dst_layer, Desc diff_dst_iter, unsigned flags, const_dnnl_primitive_desc_t /*hint*/,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_rnn, engine, attr, [&](Request& r) {
    build_backward(r, prop_kind, {dnnl_vanilla_gru, direction, flags},
                   {src_layer, src_iter, weights_layer, weights_iter, bias, dst_layer, dst_iter},
                   {diff_src_layer, diff_src_iter, diff_weights_layer, diff_weights_iter, diff_bias,
                    diff_dst_layer, diff_dst_iter});
  });
}

dnnl_status_t dnnl_lbr_gru_forward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_rnn_direction_t direction, Desc src_layer, Desc src_iter, Desc weights_layer,
    Desc weights_iter, Desc bias, Desc dst_layer, Desc dst_iter, unsigned flags,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_rnn, engine, attr, [&](Request& r) {
    build_forward(r, prop_kind, {dnnl_lbr_gru, direction, flags},
                  {src_layer, src_iter, weights_layer, weights_iter, bias, dst_layer, dst_iter});
  });
}

dnnl_status_t dnnl_lbr_gru_backward_primitive_desc_create(
    dnnl_primitive_desc_t* result, dnnl_engine_t engine, dnnl_prop_kind_t prop_kind,
    dnnl_rnn_direction_t direction, Desc src_layer, Desc src_iter, Desc weights_layer,
    Desc weights_iter, Desc bias, Desc dst_layer, Desc dst_iter, Desc diff_src_layer,
    Desc diff_src_iter, Desc diff_weights_layer, Desc diff_weights_iter, Desc diff_bias,
    Desc diff_dst_layer, Desc diff_dst_iter, unsigned flags, const_dnnl_primitive_desc_t /*hint*/,
    const_dnnl_primitive_attr_t attr) {
  return create(result, dnnl_rnn, engine, attr, [&](Request& r) {
    build_backward(r, prop_kind, {dnnl_lbr_gru, direction, flags},
                   {src_layer, src_iter, weights_layer, weights_iter, bias, dst_layer, dst_iter},
                   {diff_src_layer, diff_src_iter, diff_weights_layer, diff_weights_iter, diff_bias,
                    diff_dst_layer, diff_dst_iter});
  });
}

}  // extern "C"
