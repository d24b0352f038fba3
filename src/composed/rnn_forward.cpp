// A recurrent network, layer by layer: the input's product for all steps, and then the steps.

#include "composed/rnn_network.hpp"

namespace treadle::detail::composed {
namespace {

/// One layer's tensors.
struct ForwardSteps {
  RnnRecurrence recurrence;
  TensorView input_sums;
  TensorView bias;
  TensorView hidden_state;
  TensorView cell_state;
  TensorView output;
  TensorView saved;

  void operator()(const ViewFrame& frame) const {
    const int phases = recurrence.phases_per_step();
    for (std::int64_t launch = 0; launch < recurrence.shape.steps * phases; ++launch) {
      const std::int64_t done = launch / phases;
      const int gate = recurrence.phases[launch % 2].first_gate;
      RnnStep step = recurrence.start(frame, launch, done);
      step.hidden_state = RnnRecurrence::rows(frame, hidden_state);
      step.cell_state = RnnRecurrence::rows(frame, cell_state);
      step.input_sums = recurrence.rows(frame, input_sums, done, gate);
      step.bias = recurrence.rows(frame, bias, done, gate);
      step.output = recurrence.rows(frame, output, done);
      step.saved = recurrence.rows(frame, saved, done);
      recurrence.kernel(frame.call.queue, step);
    }
  }
};

class ForwardNetwork : RnnNetwork {
 public:
  ForwardNetwork(const Planner& planner, const RnnProblem& problem, const RnnKernel& kernel)
      : RnnNetwork(planner, problem, kernel),
        bias_(f32_input(bias)),
        hidden_states_(new_states()),
        cell_states_(problem.cell == RnnCell::lstm || problem.cell == RnnCell::gru ? new_states()
                                                                                   : TensorView{}) {
  }

  Answer plan() {
    const bool is_lstm = problem_.cell == RnnCell::lstm;
    const bool carries = problem_.initial == problem_.hidden;
    load_state(hidden_states_, carries ? composer_.argument(src_iter) : TensorView{});
    if (is_lstm) load_state(cell_states_, composer_.argument(src_iter_c));

    // A layer's input has been multiplied before its first output takes the same place.
    const TensorView between =
        composer_.temporary({problem_.layers > 1 ? problem_.directions() : 0, problem_.steps,
                             problem_.batch, problem_.hidden},
                            type_);
    for (std::int64_t layer = 0; layer < problem_.layers && hidden_states_.desc.elements() > 0;
         ++layer) {
      const std::size_t mark = composer_.mark();
      add_layer(layer, between);
      composer_.release(mark);
    }

    store(composer_.argument(dst_iter), {{{.action = Action::load}, hidden_states_}});
    if (is_lstm) composer_.add(composer_.copy(composer_.argument(dst_iter_c), cell_states_));
    return composer_.answer();
  }

 private:
  TensorView new_states() {
    return composer_.temporary(
        {problem_.layers, problem_.directions(), problem_.batch, problem_.hidden});
  }

  void store(const TensorView& dst, ViewChain chain) {
    quantize(chain, dst);
    composer_.add(composer_.map(dst, chain));
  }

  /// Directions, steps, batch, and the units of all gates.
  TensorView multiply_input(std::int64_t layer, const TensorView& between) {
    const TensorView weights = layer_matrix(weights_layer_, weights_deeper_, layer);
    const TensorView sums = composer_.temporary(
        {problem_.directions(), problem_.steps, problem_.batch, weights.size(2)});
    const TensorView shared =
        layer == 0 ? source_matrix()
                   : between.reshaped({problem_.steps * problem_.batch, weights.size(1)});
    for (int which = 0; which < problem_.directions(); ++which) {
      const TensorView input = problem_.shares_input(layer) ? shared : between.at(which).merged(0);
      composer_.add(composer_.product(sums.at(which).merged(0), input, weights.at(which),
                                      scaling(weights.at(which), 0, problem_.gates())));
    }
    return sums;
  }

  void add_steps(std::int64_t layer, const TensorView& input_sums, const TensorView& output) {
    ForwardSteps steps{recurrence(layer), input_sums, {}, hidden_states_.at(layer), {}, output, {}};
    if (cell_states_.given()) steps.cell_state = cell_states_.at(layer);
    if (problem_.has(workspace)) steps.saved = composer_.argument(workspace).at(layer);
    if (bias_.given()) {
      const TensorView own = bias_.at(layer);
      steps.bias = own.strided({own.size(0), 1, 1}, {own.stride(0), 0, 0});
    }
    TensorView initial = composer_.argument(src_iter);
    if (initial.given()) {
      // Blocks may reach across the layers.
      initial = (initial.desc.blocks().empty() ? initial : unblocked(initial)).at(layer);
    }
    load_state(steps.recurrence.phases[0].factor, initial);
    composer_.add(std::move(steps));
  }

  TensorView unblocked(const TensorView& view) {
    return composer_.stage(view, {view.desc.dims(), view.desc.dtype()});
  }

  void add_layer(std::int64_t layer, const TensorView& between) {
    const TensorView input_sums = multiply_input(layer, between);
    const bool is_last = layer + 1 == problem_.layers;
    if (!is_last && !problem_.join_each_layer) return add_steps(layer, input_sums, between);

    const Dims dims{problem_.steps, problem_.batch, problem_.outputs()};
    const TensorView joined = is_last ? composer_.argument(dst_layer) : between.reshaped(dims);
    if (problem_.direction == RnnDirection::sum) {
      const TensorView both = composer_.temporary({2, dims[0], dims[1], dims[2]});
      add_steps(layer, input_sums, both);
      store(joined,
            {{{.action = Action::load}, both.at(0)}, {{.action = Action::accumulate}, both.at(1)}});
    } else if (joined.desc.blocks().empty() && joined.stride(2) == 1) {
      add_steps(layer, input_sums, by_direction(joined));
    } else {
      const TensorView plain = composer_.temporary(dims, joined.desc.dtype());
      add_steps(layer, input_sums, by_direction(plain));
      composer_.add(composer_.copy(joined, plain));
    }
  }

  TensorView bias_;
  TensorView hidden_states_;
  TensorView cell_states_;
};

}  // namespace

Answer plan_rnn_forward(const Planner& planner, const RnnProblem& problem,
                        const RnnKernel& kernel) {
  return ForwardNetwork(planner, problem, kernel).plan();
}

}  // namespace treadle::detail::composed
