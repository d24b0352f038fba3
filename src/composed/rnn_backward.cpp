// A recurrent network's gradients, from the last layer to the first: the steps in reverse, and then
// the products over all steps.

#include "composed/rnn_network.hpp"

namespace treadle::detail::composed {
namespace {

/// One layer's tensors.
struct BackwardSteps {
  RnnRecurrence recurrence;
  TensorView saved{};
  TensorView diff_output{};
  TensorView initial_hidden{};
  TensorView initial_cell{};
  TensorView hidden_state{};
  TensorView cell_state{};
  TensorView diff_initial{};
  TensorView diff_gates{};
  TensorView multiplied{};
  TensorView mask{};

  void operator()(const ViewFrame& frame) const {
    const RnnShape& shape = recurrence.shape;
    const int phases = recurrence.phases_per_step();
    const std::int64_t launches = shape.steps * phases;
    const bool has_cells = shape.batch > 0 && shape.hidden > 0;
    for (std::int64_t launch = 0; has_cells && launch < launches; ++launch) {
      const std::int64_t done = shape.steps - 1 - launch / phases;
      const auto earlier = [&](const TensorView& initial, int plane) {
        return done == 0 ? RnnRecurrence::rows(frame, initial)
                         : recurrence.rows(frame, saved, done - 1, plane);
      };
      RnnStep step = recurrence.start(frame, launch, done, launch > 0);
      step.hidden_state = RnnRecurrence::rows(frame, hidden_state);
      step.cell_state = RnnRecurrence::rows(frame, cell_state);
      step.saved = recurrence.rows(frame, saved, done);
      step.diff_output = recurrence.rows(frame, diff_output, done);
      step.earlier_hidden = earlier(initial_hidden, shape.planes() - 1);
      if (shape.cell == RnnCell::lstm) step.earlier_cell = earlier(initial_cell, 4);
      step.diff_gates = recurrence.rows(frame, diff_gates, done);
      step.multiplied = recurrence.rows(frame, multiplied, done);
      step.mask = recurrence.rows(frame, mask, done);
      recurrence.kernel(frame.call.queue, step);
    }
    if (frame.call.slots[RnnSlots::diff_src_iter] == nullptr || shape.initial == 0) return;
    RnnStep step = recurrence.start(frame, launches, 0, launches > 0);
    step.stage = RnnStage::initial_gradient;
    step.units = shape.initial;
    if (shape.initial == shape.hidden) step.hidden_state = RnnRecurrence::rows(frame, hidden_state);
    step.output = RnnRecurrence::rows(frame, diff_initial);
    recurrence.kernel(frame.call.queue, step);
  }
};

class BackwardNetwork : RnnNetwork {
 public:
  BackwardNetwork(const Planner& planner, const RnnProblem& problem, const RnnKernel& kernel)
      : RnnNetwork(planner, problem, kernel),
        initial_hidden_(f32_input(src_iter)),
        initial_cell_(f32_input(src_iter_c)),
        hidden_states_(new_states(problem.hidden)),
        cell_states_(problem.cell == RnnCell::lstm || problem.cell == RnnCell::gru
                         ? new_states(problem.hidden)
                         : TensorView{}),
        diff_initial_(new_states(problem.initial)),
        diff_weights_layer_(weights_gradient(diff_weights_layer)),
        diff_weights_deeper_(weights_gradient(diff_weights_deeper)),
        diff_weights_iter_(weights_gradient(diff_weights_iter)),
        diff_bias_(composer_.temporary(problem.tensors[diff_bias].desc.dims())) {}

  Answer plan() {
    const bool is_lstm = problem_.cell == RnnCell::lstm;
    load_state(hidden_states_, composer_.argument(diff_dst_iter));
    if (is_lstm) load_state(cell_states_, composer_.argument(diff_dst_iter_c));

    // A layer's steps have read their output's gradient before its input's takes the same place.
    const TensorView between =
        composer_.temporary({problem_.layers > 1 ? problem_.directions() : 0, problem_.steps,
                             problem_.batch, problem_.hidden});
    const Dims joined{problem_.steps, problem_.batch, problem_.outputs()};
    for (std::int64_t layer = problem_.layers - 1; layer >= 0; --layer) {
      const std::size_t mark = composer_.mark();
      const BackwardSteps steps =
          add_steps(layer, layer + 1 == problem_.layers ? by_direction(f32_input(diff_dst_layer))
                           : problem_.join_each_layer   ? by_direction(between.reshaped(joined))
                                                        : between);
      add_input_gradient(layer, steps, between);
      add_parameter_gradients(layer, steps);
      composer_.release(mark);
    }

    composer_.add(composer_.copy(composer_.argument(diff_src_iter), diff_initial_));
    if (is_lstm) composer_.add(composer_.copy(composer_.argument(diff_src_iter_c), cell_states_));
    finish(diff_weights_layer, diff_weights_layer_);
    finish(diff_weights_deeper, diff_weights_deeper_);
    finish(diff_weights_iter, diff_weights_iter_);
    finish(diff_bias, diff_bias_);
    return composer_.answer();
  }

 private:
  TensorView new_states(std::int64_t width) {
    return composer_.temporary({problem_.layers, problem_.directions(), problem_.batch, width});
  }

  TensorView new_sequences(std::int64_t width, DType type) {
    return composer_.temporary({problem_.directions(), problem_.steps, problem_.batch, width},
                               type);
  }

  /// The argument, if products can write it, and else a temporary for `finish`.
  TensorView weights_gradient(int slot) {
    const TensorView view = composer_.argument(slot);
    if (!view.given() || (view.desc.blocks().empty() && has_matrices(view))) return view;
    return composer_.temporary(view.desc.dims());
  }

  /// The step that adds what a parameter's gradient holds, if the caller asks for that.
  ViewChain accumulation(const TensorView& dst) const {
    if (!problem_.accumulate || dst.start.slot < 0) return {};
    return {{{.action = Action::accumulate}, dst}};
  }

  void finish(int slot, const TensorView& gradient) {
    if (gradient.start.slot == slot) return;
    const TensorView dst = composer_.argument(slot);
    ViewChain chain = accumulation(dst);
    chain.insert(chain.begin(), {{.action = Action::load}, gradient});
    composer_.add(composer_.map(dst, chain));
  }

  BackwardSteps add_steps(std::int64_t layer, const TensorView& diff_output) {
    const auto own = [&](const TensorView& view) { return view.given() ? view.at(layer) : view; };
    BackwardSteps steps{
        .recurrence = recurrence(layer),
        .saved = own(composer_.argument(workspace)),
        .diff_output = diff_output,
        .initial_cell = own(initial_cell_),
        .hidden_state = own(hidden_states_),
        .cell_state = own(cell_states_),
        .diff_initial = own(diff_initial_),
        .diff_gates = new_sequences(problem_.bias_gates() * problem_.hidden, type_)};
    if (problem_.has(lengths)) steps.mask = new_sequences(problem_.hidden, DType::f32);
    const TensorView multiplied =
        new_sequences(problem_.initial * steps.recurrence.phases_per_step(), type_);
    if (problem_.initial == problem_.hidden) {
      steps.initial_hidden = own(initial_hidden_);
      steps.multiplied = multiplied;
    } else {
      load_state(multiplied.at(0, 1), own(initial_hidden_));
    }
    if (problem_.batch > 0) composer_.add(steps);
    steps.multiplied = multiplied;
    return steps;
  }

  /// All steps of one direction, and the units of some planes.
  TensorView planes_of(const TensorView& sequences, int which, int first, int count) const {
    return sequences.at(which).merged(0).narrowed(1, first * problem_.hidden,
                                                  count * problem_.hidden);
  }

  void add_input_gradient(std::int64_t layer, const BackwardSteps& steps,
                          const TensorView& between) {
    const TensorView weights = layer_matrix(weights_layer_, weights_deeper_, layer).transposed();
    const int directions = problem_.directions();
    const Dims dims{problem_.steps, problem_.batch, weights.size(2)};
    const TensorView dst = layer == 0 ? composer_.argument(diff_src_layer) : between.reshaped(dims);
    // The second direction adds to the first's result, which must not have been rounded.
    const bool is_direct = dst.desc.blocks().empty() && dst.can_merge(0) &&
                           (directions == 1 || dst.desc.dtype() == DType::f32);
    const TensorView total = is_direct ? dst : composer_.temporary(dims);
    const bool is_shared = problem_.shares_input(layer);
    for (int which = 0; which < directions; ++which) {
      const TensorView sums = (is_shared ? total : between.at(which)).merged(0);
      ViewChain chain;
      if (is_shared && which == 1) chain.push_back({{.action = Action::accumulate}, sums});
      composer_.add(composer_.product(sums, planes_of(steps.diff_gates, which, 0, problem_.gates()),
                                      weights.at(which), chain),
                    dst.start.slot);
    }
    if (!is_direct) composer_.add(composer_.copy(dst, total));
  }

  /// What weights_layer multiplied in one direction, as a matrix of all steps.
  TensorView layer_input(std::int64_t layer, int which, const TensorView& mask, int needs) {
    if (layer == 0 && !mask.given()) return source_matrix();
    const Dims dims{problem_.steps, problem_.batch, problem_.inputs_of(layer)};
    const TensorView input = composer_.temporary(dims, type_);
    const auto put = [&](const TensorView& dst, ViewChain chain) {
      if (mask.given() && mask.desc.elements() > 0) {
        // What lies past a sequence's end may be a NaN, which a gradient of 0 would not cancel.
        chain[0].formula.action = Action::push;
        chain.insert(chain.begin(), ViewStep{});
        chain.push_back({{.action = Action::select}, mask.at(0).narrowed(2, 0, 1)});
      }
      composer_.add(composer_.map(dst, chain), needs);
    };
    const auto load = [](const TensorView& src) { return ViewStep{{.action = Action::load}, src}; };
    if (layer == 0) {
      put(input, {load(composer_.argument(src_layer))});
      return input.merged(0);
    }
    const TensorView below =
        composer_.argument(workspace).at(layer - 1).at(problem_.planes() - 1, 3);
    if (!problem_.join_each_layer || problem_.directions() == 1) {
      put(input, {load(below.at(which))});
    } else if (problem_.direction == RnnDirection::sum) {
      put(input, {load(below.at(0)), {{.action = Action::accumulate}, below.at(1)}});
    } else {
      for (const int part : {0, 1}) put(by_direction(input).at(part), {load(below.at(part))});
    }
    return input.merged(0);
  }

  void add_parameter_gradients(std::int64_t layer, const BackwardSteps& steps) {
    const auto multiply = [&](const TensorView& dst, const TensorView& input,
                              const TensorView& diff_gates, int needs) {
      composer_.add(composer_.product(dst, input.transposed(), diff_gates, accumulation(dst)),
                    needs);
    };
    const int layer_slot =
        layer > 0 && problem_.has(weights_deeper) ? diff_weights_deeper : diff_weights_layer;
    const bool is_gru = problem_.cell == RnnCell::gru;
    const bool splits = is_gru || problem_.cell == RnnCell::lbr_gru;
    TensorView input;
    for (int which = 0; which < problem_.directions(); ++which) {
      const auto diff_gates = [&](int first, int count) {
        return planes_of(steps.diff_gates, which, first, count);
      };
      if (which == 0 || !problem_.shares_input(layer)) {
        input = layer_input(layer, which, steps.mask, layer_slot);
      }
      multiply(layer_matrix(diff_weights_layer_, diff_weights_deeper_, layer).at(which), input,
               diff_gates(0, problem_.gates()), layer_slot);

      // In either GRU, the gate o has a product of its own.
      const TensorView states = steps.multiplied.at(which).merged(0);
      const int together = splits ? 2 : problem_.gates();
      multiply(matrix(diff_weights_iter_, layer, 0, together).at(which),
               states.narrowed(1, 0, problem_.initial), diff_gates(0, together), diff_weights_iter);
      if (splits) {
        multiply(matrix(diff_weights_iter_, layer, 2, 1).at(which),
                 planes_of(steps.multiplied, which, is_gru ? 1 : 0, 1),
                 diff_gates(is_gru ? 2 : 3, 1), diff_weights_iter);
      }
    }
    const TensorView rows = steps.diff_gates.merged(1);
    composer_.add(
        composer_.sum(diff_bias_.at(layer).reshaped({rows.size(0), 1, rows.size(2)}), rows),
        diff_bias);
  }

  TensorView initial_hidden_;
  TensorView initial_cell_;
  TensorView hidden_states_;
  TensorView cell_states_;
  TensorView diff_initial_;
  TensorView diff_weights_layer_;
  TensorView diff_weights_deeper_;
  TensorView diff_weights_iter_;
  TensorView diff_bias_;
};

}  // namespace

Answer plan_rnn_backward(const Planner& planner, const RnnProblem& problem,
                         const RnnKernel& kernel) {
  return BackwardNetwork(planner, problem, kernel).plan();
}

}  // namespace treadle::detail::composed
