// Recurrent networks, and a small CNN's training step.

#include <algorithm>
#include <cmath>

#include "case.hpp"

namespace compare {
namespace {

using Direction = dnnl::rnn_direction;

/// Runs primitives as a framework would: it keeps each tensor in the layout of its producer, and
/// reorders it for a consumer that wants another.
class Network {
 public:
  using Tensors = std::unordered_map<int, memory>;

  explicit Network(Case& c) : c_(c) {}

  /// A tensor of the program's own: row-major, and on the CPU.
  memory parameter(const Dims& dims, double least, double most) {
    return c_.make_memory({dims, Type::f32, Dims()}, cpu_, c_.draw(volume(dims), least, most));
  }

  memory for_program(const memory& tensor) {
    return as({tensor.get_desc().get_dims(), Type::f32, Dims()}, cpu_, tensor);
  }

  Tensors run(const dnnl::primitive_desc_base& pd, Tensors tensors, std::vector<int> outputs) {
    c_.choose(pd);
    const auto desc = [&](int id) { return pd.query_md(dnnl::query::exec_arg_md, id); };
    for (auto& [id, tensor] : tensors) tensor = as(desc(id), c_.engine, tensor);
    if (pd.get_prop_kind() == prop_kind::forward_training) outputs.push_back(DNNL_ARG_WORKSPACE);
    for (const int id : outputs) tensors[id] = memory(desc(id), c_.engine);
    dnnl::primitive(pd.get()).execute(c_.stream, tensors);
    return tensors;
  }

 private:
  memory as(const Desc& desc, const dnnl::engine& engine, memory tensor) {
    if (tensor.get_desc() == desc && tensor.get_engine() == engine) return tensor;
    memory moved(desc, engine);
    dnnl::reorder(tensor, moved).execute(c_.stream, tensor, moved);
    c_.stream.wait();
    return moved;
  }

  Case& c_;
  dnnl::engine cpu_ = c_.engine.get_kind() == dnnl::engine::kind::cpu
                          ? c_.engine
                          : dnnl::engine(dnnl::engine::kind::cpu, 0);
};

Desc any(const Dims& dims) { return {dims, Type::f32, Tag::any}; }

/// A 3x3 convolution that keeps its image's size.
struct Convolution {
  static constexpr algorithm alg = algorithm::convolution_auto;
  Desc src, weights, bias, dst;
  Dims ones{1, 1};
  dnnl::convolution_forward::primitive_desc forward;

  Convolution(const dnnl::engine& engine, const Dims& in, std::int64_t channels)
      : src(any(in)),
        weights(any({channels, in[1], 3, 3})),
        bias(any({channels})),
        dst(any({in[0], channels, in[2], in[3]})),
        forward(engine, prop_kind::forward_training, alg, src, weights, bias, dst, ones, ones,
                ones) {}

  dnnl::convolution_backward_data::primitive_desc data() const {
    return {forward.get_engine(), alg, src, weights, dst, ones, ones, ones, forward};
  }
  dnnl::convolution_backward_weights::primitive_desc gradient() const {
    return {forward.get_engine(), alg, src, weights, bias, dst, ones, ones, ones, forward};
  }
};

/// The descriptors of a recurrent network, in the order in which dnnl.hpp takes them.
struct Recurrent {
  Desc src_layer, src_iter, src_iter_c, weights_layer, weights_iter, bias, dst_layer, dst_iter,
      dst_iter_c;

  auto without_cell() const {
    return std::tuple(src_layer, src_iter, weights_layer, weights_iter, bias, dst_layer, dst_iter);
  }
  auto with_cell() const {
    return std::tuple(src_layer, src_iter, src_iter_c, weights_layer, weights_iter, bias, dst_layer,
                      dst_iter, dst_iter_c);
  }
};

/// `cell` has the arguments between the kind of pass and the tensors.
template <class Forward, class Backward, class Cell, class Tensors, class... Slope>
void run_rnn(Case& c, const std::string& name, bool trains, const Cell& cell,
             const Tensors& tensors, Slope... slope) {
  const auto forward = std::make_from_tuple<typename Forward::primitive_desc>(std::tuple_cat(
      std::tuple(c.engine, trains ? prop_kind::forward_training : prop_kind::forward_inference),
      cell, tensors, std::tuple(slope..., c.attr)));
  std::vector inputs{DNNL_ARG_SRC_LAYER,     DNNL_ARG_SRC_ITER,     DNNL_ARG_SRC_ITER_C,
                     DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_BIAS};
  const std::vector outputs{DNNL_ARG_DST_LAYER, DNNL_ARG_DST_ITER, DNNL_ARG_DST_ITER_C};
  c.run(name, forward, inputs, outputs);
  if (!trains) return;
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  inputs.insert(inputs.end(),
                {DNNL_ARG_DIFF_DST_LAYER, DNNL_ARG_DIFF_DST_ITER, DNNL_ARG_DIFF_DST_ITER_C});
  c.run(name + " backward",
        std::make_from_tuple<typename Backward::primitive_desc>(
            std::tuple_cat(std::tuple(c.engine, prop_kind::backward), cell, tensors, tensors,
                           std::tuple(slope..., forward))),
        inputs,
        {DNNL_ARG_DIFF_SRC_LAYER, DNNL_ARG_DIFF_SRC_ITER, DNNL_ARG_DIFF_SRC_ITER_C,
         DNNL_ARG_DIFF_WEIGHTS_LAYER, DNNL_ARG_DIFF_WEIGHTS_ITER, DNNL_ARG_DIFF_BIAS});
}

}  // namespace

void rnn(Case& c) {
  const algorithm cell = c.pick({algorithm::vanilla_rnn, algorithm::vanilla_lstm,
                                 algorithm::vanilla_gru, algorithm::lbr_gru});
  const bool is_lstm = cell == algorithm::vanilla_lstm;
  const auto direction =
      c.pick({Direction::unidirectional_left2right, Direction::unidirectional_right2left,
              Direction::bidirectional_concat, Direction::bidirectional_sum});
  const std::int64_t gates = is_lstm ? 4 : cell == algorithm::vanilla_rnn ? 1 : 3;
  const std::int64_t ways = direction >= Direction::bidirectional_concat ? 2 : 1;
  const auto layers = c.number(1, 2);
  const auto steps = c.number(1, 4);
  const auto batch = c.number(1, 3);
  const auto hidden = c.number(1, 9);
  const auto inputs = layers > 1 ? hidden : c.number(1, 9);
  const bool is_quantized = is_lstm && c.chance(0.4);
  const bool trains = !is_quantized && c.chance(0.7);
  const Type data = is_quantized ? Type::u8 : Type::f32;
  const Type weights = is_quantized ? Type::s8 : Type::f32;
  const auto state = [&](bool given, Type type) {
    return given ? Desc({layers, ways, batch, hidden}, type, Tag::ldnc) : Desc();
  };
  const bool has_first = c.chance() || is_quantized;
  const bool has_last = c.chance();
  const Tag order = is_quantized || c.chance() ? Tag::tnc : Tag::ntc;
  const Recurrent net{
      {{steps, batch, inputs}, data, order},
      state(has_first, data),
      state(has_first, Type::f32),
      {{layers, ways, inputs, gates, hidden}, weights, Tag::any},
      {{layers, ways, hidden, gates, hidden}, weights, Tag::any},
      {{layers, ways, cell == algorithm::lbr_gru ? 4 : gates, hidden}, Type::f32, Tag::ldgo},
      {{steps, batch, direction == Direction::bidirectional_concat ? 2 * hidden : hidden},
       data,
       order},
      state(has_last, data),
      state(has_last, Type::f32)};
  c.reordered = {DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_WEIGHTS_ITER};
  c.values[DNNL_ARG_WEIGHTS_LAYER] = c.draw(volume(net.weights_layer.get_dims()), -0.5, 0.5);
  c.values[DNNL_ARG_WEIGHTS_ITER] = c.draw(volume(net.weights_iter.get_dims()), -0.5, 0.5);
  constexpr float shift = 50;
  if (is_quantized) {
    const Values scales = c.draw(gates * hidden, 40, 100);
    for (dnnl::primitive_attr attr : {c.attr, c.reorder_attr}) {
      attr.set_rnn_data_qparams(40, shift);
      attr.set_rnn_weights_qparams(8 + 16, {scales.begin(), scales.end()});
    }
    // A state that rounds the other way moves all that follow it.
    c.float_slack = 0.03;
  }

  using namespace dnnl;
  const std::tuple way(direction);
  if (is_lstm) {
    run_rnn<lstm_forward, lstm_backward>(c, is_quantized ? "lstm, 8 bits" : "lstm", trains, way,
                                         net.with_cell());
    // oneDNN adds the two directions as they are stored, and so has the shift twice.
    if (is_quantized && direction == Direction::bidirectional_sum) {
      // Each direction's state may have been rounded the other way.
      c.mark_known_fault(DNNL_ARG_DST_LAYER, [](std::size_t, double right, double theirs) {
        return std::abs(right + shift - theirs) <= 2;
      });
    }
  } else if (cell == algorithm::vanilla_gru) {
    run_rnn<gru_forward, gru_backward>(c, "gru", trains, way, net.without_cell());
  } else if (cell == algorithm::lbr_gru) {
    run_rnn<lbr_gru_forward, lbr_gru_backward>(c, "lbr_gru", trains, way, net.without_cell());
  } else {
    const algorithm activation =
        c.pick({algorithm::eltwise_relu, algorithm::eltwise_tanh, algorithm::eltwise_logistic});
    run_rnn<vanilla_rnn_forward, vanilla_rnn_backward>(
        c, "vanilla_rnn", trains, std::tuple(activation, direction), net.without_cell(), 0.25F);
  }
  // Without src_iter, oneDNN's diff_weights_iter takes each step's output for the state before it.
  if (trains && !has_first && (is_lstm || cell == algorithm::vanilla_rnn) &&
      direction == Direction::unidirectional_left2right) {
    c.mark_known_fault(DNNL_ARG_DIFF_WEIGHTS_ITER);
  }
}

// Convolution, batch norm with ReLU, max pooling, convolution, ReLU, inner product, log-softmax;
// then all their gradients, and a step of gradient descent.
void cnn(Case& c) {
  using namespace dnnl;
  constexpr int src = DNNL_ARG_SRC, weights = DNNL_ARG_WEIGHTS, bias = DNNL_ARG_BIAS,
                dst = DNNL_ARG_DST, workspace = DNNL_ARG_WORKSPACE, diff_src = DNNL_ARG_DIFF_SRC,
                diff_dst = DNNL_ARG_DIFF_DST, diff_weights = DNNL_ARG_DIFF_WEIGHTS,
                diff_bias = DNNL_ARG_DIFF_BIAS;
  constexpr auto training = prop_kind::forward_training;
  const auto flags = normalization_flags::use_scale | normalization_flags::use_shift |
                     normalization_flags::fuse_norm_relu;
  constexpr std::int64_t batch = 4, classes = 10;
  const Dims two{2, 2}, zero{0, 0}, small{batch, 16, 4, 4}, scores{batch, classes};
  const engine& on = c.engine;
  Network net(c);
  const memory image = net.parameter({batch, 3, 8, 8}, -1, 1);
  const std::vector parameters{net.parameter({16, 3, 3, 3}, -0.3, 0.3),
                               net.parameter({16}, -0.1, 0.1),
                               net.parameter({16}, 0.5, 1.5),
                               net.parameter({16}, -0.1, 0.1),
                               net.parameter({24, 16, 3, 3}, -0.1, 0.1),
                               net.parameter({24}, -0.1, 0.1),
                               net.parameter({classes, 24, 4, 4}, -0.1, 0.1),
                               net.parameter({classes}, -0.1, 0.1)};
  Values loss_gradient(batch * classes);
  for (std::int64_t i = 0; i < batch; ++i) {
    loss_gradient[i * classes + c.number(0, classes - 1)] = -1.0 / batch;
  }

  const Convolution first(on, {batch, 3, 8, 8}, 16);
  auto conv1 = net.run(first.forward,
                       {{src, image}, {weights, parameters[0]}, {bias, parameters[1]}}, {dst});
  const Desc large = conv1[dst].get_desc();
  const batch_normalization_forward::primitive_desc norm_pd(on, training, large,
                                                            any(large.get_dims()), 1e-5F, flags);
  auto norm =
      net.run(norm_pd,
              {{src, conv1[dst]}, {DNNL_ARG_SCALE, parameters[2]}, {DNNL_ARG_SHIFT, parameters[3]}},
              {dst, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE});
  const pooling_forward::primitive_desc pool_pd(on, training, algorithm::pooling_max,
                                                norm_pd.dst_desc(), any(small), two, two, zero,
                                                zero, zero);
  auto pool = net.run(pool_pd, {{src, norm[dst]}}, {dst});
  const Convolution second(on, small, 24);
  auto conv2 = net.run(second.forward,
                       {{src, pool[dst]}, {weights, parameters[4]}, {bias, parameters[5]}}, {dst});
  const Desc deep = conv2[dst].get_desc();
  const eltwise_forward::primitive_desc relu_pd(on, training, algorithm::eltwise_relu, deep,
                                                any(deep.get_dims()), 0.0F);
  auto relu = net.run(relu_pd, {{src, conv2[dst]}}, {dst});
  const Desc features = any(deep.get_dims()), matrix = any({classes, 24, 4, 4}),
             shifts = any({classes});
  const inner_product_forward::primitive_desc dense_pd(on, training, features, matrix, shifts,
                                                       any(scores));
  auto dense =
      net.run(dense_pd, {{src, relu[dst]}, {weights, parameters[6]}, {bias, parameters[7]}}, {dst});
  const softmax_forward::primitive_desc softmax_pd(on, training, algorithm::softmax_log,
                                                   dense[dst].get_desc(), any(scores), 1);
  auto softmax = net.run(softmax_pd, {{src, dense[dst]}}, {dst});

  memory gradient = c.make_memory({scores, Type::f32, Tag::ab}, on, loss_gradient);
  gradient =
      net.run(softmax_backward::primitive_desc(on, algorithm::softmax_log, any(scores), any(scores),
                                               softmax_pd.dst_desc(), 1, softmax_pd),
              {{dst, softmax[dst]}, {diff_dst, gradient}}, {diff_src})[diff_src];
  auto dense_gradients =
      net.run(inner_product_backward_weights::primitive_desc(on, features, matrix, shifts,
                                                             any(scores), dense_pd),
              {{src, relu[dst]}, {diff_dst, gradient}}, {diff_weights, diff_bias});
  gradient = net.run(
      inner_product_backward_data::primitive_desc(on, features, matrix, any(scores), dense_pd),
      {{weights, parameters[6]}, {diff_dst, gradient}}, {diff_src})[diff_src];
  gradient = net.run(eltwise_backward::primitive_desc(on, algorithm::eltwise_relu, features,
                                                      features, deep, 0.0F, relu_pd),
                     {{src, conv2[dst]}, {diff_dst, gradient}}, {diff_src})[diff_src];
  auto conv2_gradients = net.run(second.gradient(), {{src, pool[dst]}, {diff_dst, gradient}},
                                 {diff_weights, diff_bias});
  gradient = net.run(second.data(), {{weights, parameters[4]}, {diff_dst, gradient}},
                     {diff_src})[diff_src];
  gradient =
      net.run(pooling_backward::primitive_desc(on, algorithm::pooling_max, first.dst, any(small),
                                               two, two, zero, zero, zero, pool_pd),
              {{workspace, pool[workspace]}, {diff_dst, gradient}}, {diff_src})[diff_src];
  auto norm_gradients =
      net.run(batch_normalization_backward::primitive_desc(on, prop_kind::backward, first.dst,
                                                           first.dst, large, 1e-5F, flags, norm_pd),
              {{src, conv1[dst]},
               {DNNL_ARG_SCALE, parameters[2]},
               {DNNL_ARG_MEAN, norm[DNNL_ARG_MEAN]},
               {DNNL_ARG_VARIANCE, norm[DNNL_ARG_VARIANCE]},
               {workspace, norm[workspace]},
               {diff_dst, gradient}},
              {diff_src, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT});
  auto conv1_gradients =
      net.run(first.gradient(), {{src, image}, {diff_dst, norm_gradients[diff_src]}},
              {diff_weights, diff_bias});

  const std::vector gradients{
      conv1_gradients[diff_weights],       conv1_gradients[diff_bias],
      norm_gradients[DNNL_ARG_DIFF_SCALE], norm_gradients[DNNL_ARG_DIFF_SHIFT],
      conv2_gradients[diff_weights],       conv2_gradients[diff_bias],
      dense_gradients[diff_weights],       dense_gradients[diff_bias]};
  std::vector results{net.for_program(softmax[dst])};
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Desc plain = parameters[i].get_desc();
    auto updated = net.run(
        sum::primitive_desc(on, plain, {1, -1}, {plain, plain}),
        {{DNNL_ARG_MULTIPLE_SRC, parameters[i]}, {DNNL_ARG_MULTIPLE_SRC + 1, gradients[i]}}, {dst});
    results.push_back(net.for_program(updated[dst]));
  }
  c.stream.wait();
  c.steps.push_back({"cnn training step"});
  for (int i = 0; i < std::ssize(results); ++i) c.record(i, results[i]);
}

}  // namespace compare
