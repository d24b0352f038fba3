#include "composed/rnn_network.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace treadle::detail::composed {
namespace {

ViewStep linear_step(float alpha, float beta) {
  return {{.action = Action::eltwise, .eltwise = EltwiseAlg::linear, .alpha = alpha, .beta = beta}};
}

std::array<RnnPhase, 2> phases_of(const RnnShape& shape) {
  if (shape.cell == RnnCell::gru) {
    return {{{RnnStage::gru_first, 0, 2}, {RnnStage::gru_second, 2, 1}}};
  }
  const RnnPhase phase{shape.cell == RnnCell::vanilla ? RnnStage::vanilla
                       : shape.cell == RnnCell::lstm  ? RnnStage::lstm
                                                      : RnnStage::lbr_gru,
                       0, shape.gates()};
  return {phase, phase};
}

}  // namespace

RnnStep RnnRecurrence::start(const ViewFrame& frame, std::int64_t launch, std::int64_t step,
                             bool has_product) const {
  const RnnPhase& phase = phases[launch % 2];
  RnnStep made = common;
  made.stage = phase.stage;
  made.sum_planes = common.backward ? 1 : phase.gates;
  made.lengths = frame.call.get<const std::int32_t>(RnnSlots::lengths);
  for (const int which : {0, 1}) made.times[which] = shape.time_of(which, step);
  made.next_factor = rows(frame, phases[(launch + 1) % 2].factor);
  if (!has_product) return made;
  if (phase.multiply) {
    phase.multiply(frame);
    made.sums = rows(frame, phase.sums);
  } else {
    made.factor = rows(frame, phase.factor);
    made.weights = rows(frame, phase.weights);
    made.terms = phase.factor.size(2);
  }
  return made;
}

RnnRows RnnRecurrence::rows(const ViewFrame& frame, const TensorView& view) {
  if (!view.given()) return {};
  return {frame.locate(view.start), view.stride(0), view.stride(1), view.desc.dtype()};
}

RnnRows RnnRecurrence::rows(const ViewFrame& frame, const TensorView& view, std::int64_t step,
                            int plane) const {
  if (!view.given() || view.desc.elements() == 0) return {};
  const std::int64_t first = shape.time_of(0, step) * view.stride(1);
  const std::int64_t second = shape.time_of(1, step) * view.stride(1);
  const DType type = view.desc.dtype();
  return {frame.locate(view.start) + (first + plane * shape.hidden) * size_of(type),
          shape.directions() == 1 ? 0 : view.stride(0) + second - first, view.stride(2), type};
}

RnnNetwork::RnnNetwork(const Planner& planner, const RnnProblem& problem, const RnnKernel& kernel)
    : problem_(problem),
      kernel_(kernel),
      composer_(planner, problem.tensors, problem.math),
      type_(problem.factor_type()),
      weights_layer_(weights_with_matrices(weights_layer)),
      weights_deeper_(weights_with_matrices(weights_deeper)),
      weights_iter_(weights_with_matrices(weights_iter)) {}

bool RnnNetwork::has_matrices(const TensorView& weights) {
  const auto cuts_layers = [](const Block& block) { return block.axis < 2; };
  return std::ranges::none_of(weights.desc.blocks(), cuts_layers) && weights.can_merge(3);
}

TensorView RnnNetwork::weights_with_matrices(int slot) {
  const TensorView weights = composer_.argument(slot);
  if (!weights.given() || has_matrices(weights)) return weights;
  return composer_.stage(weights, {weights.desc.dims(), weights.desc.dtype()});
}

TensorView RnnNetwork::matrix(const TensorView& weights, std::int64_t layer, int first_gate,
                              int gates) {
  return weights.at(layer).narrowed(2, first_gate, gates).merged(2);
}

TensorView RnnNetwork::layer_matrix(const TensorView& first, const TensorView& deeper,
                                    std::int64_t layer) const {
  const bool is_deeper = layer > 0 && deeper.given();
  return matrix(is_deeper ? deeper : first, is_deeper ? layer - 1 : layer, 0, problem_.gates());
}

TensorView RnnNetwork::f32_input(int slot) {
  const TensorView view = composer_.argument(slot);
  if (!view.given()) return view;
  const TensorDesc plain(view.desc.dims(), DType::f32);
  return view.desc == plain ? TensorView{view.start, plain} : composer_.stage(view, plain);
}

void RnnNetwork::dequantize(ViewChain& chain) const {
  if (!is_integer(chain[0].operand.desc.dtype())) return;
  chain.insert(chain.end(),
               {linear_step(1, -problem_.data_zero_point), linear_step(problem_.data_scale, 0)});
}

void RnnNetwork::quantize(ViewChain& chain, const TensorView& dst) const {
  if (!is_integer(dst.desc.dtype())) return;
  chain.push_back(linear_step(1 / problem_.data_scale, problem_.data_zero_point));
}

void RnnNetwork::load_state(const TensorView& dst, const TensorView& src) {
  ViewChain chain{{{.action = src.given() ? Action::load : Action::zero}, src}};
  if (!src.given() || src.desc.dtype() != dst.desc.dtype()) {
    dequantize(chain);
    quantize(chain, dst);
  }
  composer_.add(composer_.map(dst, chain));
}

TensorView RnnNetwork::by_direction(const TensorView& joined) const {
  const std::int64_t apart = problem_.direction == RnnDirection::concat ? problem_.hidden : 0;
  return joined.strided(
      {problem_.directions(), problem_.steps, problem_.batch, problem_.hidden},
      {apart * joined.stride(2), joined.stride(0), joined.stride(1), joined.stride(2)});
}

TensorView RnnNetwork::source_matrix() {
  const TensorView src = composer_.argument(src_layer);
  const bool stays = src.desc.blocks().empty() && src.can_merge(0);
  return (stays ? src : composer_.stage(src, {src.desc.dims(), type_})).merged(0);
}

ViewChain RnnNetwork::scaling(const TensorView& weights, int first_gate, int gates) {
  if (!is_integer(type_)) return {};
  // One value for each column, with the weights' rank.
  Dims columns = weights.desc.dims();
  columns[columns.size() - 2] = 1;
  ViewChain chain;
  if (problem_.data_zero_point != 0) {
    // Products take only whole zero points, and are faster without any.
    const TensorView totals = composer_.temporary(columns);
    composer_.add(composer_.sum(totals, weights));
    chain.push_back({{.action = Action::accumulate, .alpha = -problem_.data_zero_point}, totals});
  }
  const TensorView given = composer_.argument(weights_scale);
  if (!given.given()) {
    chain.push_back(linear_step(problem_.data_scale, 0));
    return chain;
  }
  TensorView own = given.at(0).at(0).at(0);
  if (own.size(0) > 1) own = own.narrowed(0, first_gate, gates);
  const TensorView scales = composer_.temporary({gates, problem_.hidden});
  composer_.add(
      composer_.map(scales, {{{.action = Action::load, .alpha = problem_.data_scale}, own}}));
  columns[0] = 1;
  chain.push_back({{.action = Action::binary, .binary = BinaryAlg::mul}, scales.reshaped(columns)});
  return chain;
}

/// Every step reads them, so a copy in the best layout soon pays.
TensorView RnnNetwork::recurrent_weights(const TensorView& weights) {
  const Dims& dims = weights.desc.dims();
  TensorDesc wanted(dims, type_, "acb");
  if (!kernel_.multiplies) {
    const DType type = kernel_.wants_f32_weights ? DType::f32 : weights.desc.dtype();
    const auto [columns, terms] = rnn_packing(composer_.device(), type_, type, dims[1], dims[2]);
    if (columns == 0 || problem_.steps < 3) return weights;
    wanted = {dims, type, text("acb{}c{}b", columns, terms)};
  }
  const bool fits = weights.at(0).desc == TensorView{{}, wanted}.at(0).desc;
  return fits ? weights : composer_.stage(weights, wanted);
}

RnnRecurrence RnnNetwork::recurrence(std::int64_t layer) {
  const int directions = problem_.directions();
  RnnRecurrence made{problem_,
                     {.activation = problem_.activation,
                      .backward = problem_.backward,
                      .directions = directions,
                      .batch = problem_.batch,
                      .units = problem_.hidden,
                      .negative_slope = problem_.negative_slope,
                      .data_scale = problem_.data_scale,
                      .data_zero_point = problem_.data_zero_point},
                     phases_of(problem_),
                     kernel_.run};
  ViewChain chain;
  for (RnnPhase& phase : made.phases) {
    const RnnPhase& first = made.phases[0];
    if (&phase == &first || phase.stage != first.stage) {
      const TensorView weights = matrix(weights_iter_, layer, phase.first_gate, phase.gates);
      phase.weights = recurrent_weights(problem_.backward ? weights.transposed() : weights);
      chain = scaling(weights, phase.first_gate, phase.gates);
      if (!kernel_.multiplies) {
        phase.sums = composer_.temporary({directions, problem_.batch, phase.weights.size(2)});
      }
    } else {
      phase.weights = first.weights;
      phase.sums = first.sums;
    }
    // After an initial state of another width, the forward pass has no second product.
    const bool only_receives =
        &phase != &first && !problem_.backward && problem_.initial != problem_.hidden;
    const std::int64_t terms = only_receives ? problem_.hidden : phase.weights.size(1);
    phase.factor = composer_.temporary({directions, problem_.batch, terms}, type_);
    if (!kernel_.multiplies && !only_receives) {
      phase.multiply = composer_.product(phase.sums, phase.factor, phase.weights, chain);
    }
  }
  return made;
}

Answer plan_rnn(const Planner& planner, const RnnProblem& problem, const RnnKernel& kernel) {
  return (problem.backward ? plan_rnn_backward : plan_rnn_forward)(planner, problem, kernel);
}

}  // namespace treadle::detail::composed
