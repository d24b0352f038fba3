#include "ops/rnn.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/contraction.hpp"
#include "ops/math_mode.hpp"

namespace treadle::detail {
namespace {

/// A plan has routines for each layer.
constexpr std::int64_t max_layers = 4096;

template <class Op>
RnnShape shape_of(const Op& op) {
  const Dims& data = op.src_layer.dims();
  const Dims& weights = op.weights_iter.dims();
  return {op.cell, op.direction, op.join_each_layer, weights[0], data[0],
          data[1], data[2],      weights[4],         weights[2]};
}

Dims state_dims(const RnnShape& shape, std::int64_t width) {
  return {shape.layers, shape.directions(), shape.batch, width};
}

Dims bias_dims(const RnnShape& shape) {
  return {shape.layers, shape.directions(), shape.bias_gates(), shape.hidden};
}

TensorDesc workspace_of(const RnnShape& shape) {
  return {Dims{shape.layers, shape.directions(), shape.steps, shape.batch, shape.planes(),
               shape.hidden},
          DType::f32};
}

bool is_byte(DType type) { return type == DType::u8 || type == DType::s8; }

struct RnnRules : Rules {
  RnnShape shape{};
  DType data = DType::f32;

  template <class Enum>
  void member_of(std::string_view name, Enum value, Enum last, std::string_view type) const {
    if (value <= last) return;
    invalid("{}: {} is {}; it must be an {}", primitive, name, static_cast<int>(value), type);
  }

  void rank(std::string_view name, const TensorDesc& desc, int axes) const {
    given(name, desc);
    if (desc.rank() == axes) return;
    invalid("{}: {} has the shape {}; it must have {} axes", primitive, name,
            shape_text(desc.dims()), axes);
  }

  void dims(std::string_view name, const TensorDesc& desc, const Dims& wanted,
            std::string_view axes) const {
    if (desc.dims() == wanted) return;
    invalid("{}: {} has the shape {}; it must be {}, for {}", primitive, name,
            shape_text(desc.dims()), shape_text(wanted), axes);
  }

  void weights(std::string_view name, const TensorDesc& desc, std::int64_t layers,
               std::int64_t inputs) const {
    dims(name, desc, {layers, shape.directions(), inputs, shape.gates(), shape.hidden},
         "layers, directions, inputs, gates and hidden units");
    if (!is_byte(data)) return floating(name, desc.dtype());
    if (desc.dtype() == DType::s8) return;
    invalid("{}: {} is of type {}; with an 8-bit src_layer it must be s8", primitive, name,
            treadle::name(desc.dtype()));
  }

  /// A tensor of hidden states may also have src_layer's 8-bit type.
  void hidden_type(std::string_view name, const TensorDesc& desc) const {
    if (desc.dtype() != data) floating(name, desc.dtype());
  }

  void state(std::string_view name, const TensorDesc& desc, std::int64_t width) const {
    if (!desc.given()) return;
    dims(name, desc, state_dims(shape, width), "layers, directions, batch and hidden units");
    hidden_type(name, desc);
  }

  void cell_state(std::string_view name, const TensorDesc& desc) const {
    if (!desc.given()) return;
    if (shape.cell != RnnCell::lstm) {
      invalid("{}: {} is given; it must be left out, since only lstm has it", primitive, name);
    }
    state(name, desc, shape.hidden);
    floating(name, desc.dtype());
  }

  void bias(std::string_view name, const TensorDesc& desc) const {
    dims(name, desc, bias_dims(shape), "layers, directions, gates and hidden units");
    floating(name, desc.dtype());
  }

  void complete_output(std::string_view name, TensorDesc& desc, const TensorDesc& src) const {
    const Dims wanted{shape.steps, shape.batch, shape.outputs()};
    if (!desc.given()) desc = src.dense(wanted, data);
    dims(name, desc, wanted, "steps, batch and outputs");
    hidden_type(name, desc);
  }

  void complete_states(TensorDesc& h, TensorDesc& c, std::int64_t width, const TensorDesc& src_iter,
                       const TensorDesc& src_iter_c) const {
    if (!h.given()) h = {state_dims(shape, width), src_iter.given() ? src_iter.dtype() : data};
    if (!c.given() && shape.cell == RnnCell::lstm) {
      c = {state_dims(shape, shape.hidden), src_iter_c.given() ? src_iter_c.dtype() : DType::f32};
    }
  }

  void complete_workspace(TensorDesc& desc) const {
    const TensorDesc own = workspace_of(shape);
    if (desc.given() && desc != own) {
      invalid("{}: workspace has the shape {}; it must be left out, or be the one inferred, {}",
              primitive, shape_text(desc.dims()), shape_text(own.dims()));
    }
    desc = own;
  }
};

template <class Op>
void check_weights(const RnnRules& rules, const Op& op) {
  const RnnShape& shape = rules.shape;
  if (shape.layers < 1) invalid("{}: weights_iter has 0 layers; it must have 1", rules.primitive);
  if (shape.layers > max_layers) {
    fail(ErrorCode::limit_exceeded, "{}: weights_iter has {} layers; the limit is {}",
         rules.primitive, shape.layers, max_layers);
  }
  const bool may_differ = shape.steps == 1 && op.cell <= RnnCell::lstm && !op.variable_lengths;
  rules.weights("weights_iter", op.weights_iter, shape.layers,
                may_differ ? shape.initial : shape.hidden);
  const bool is_split = op.weights_deeper.given();
  rules.weights("weights_layer", op.weights_layer, is_split ? 1 : shape.layers, shape.inputs);
  if (is_split) {
    rules.weights("weights_deeper", op.weights_deeper, shape.layers - 1, shape.inputs_of(1));
  } else if (shape.layers > 1 && shape.inputs != shape.inputs_of(1)) {
    invalid(
        "{}: weights_deeper is missing; it must be given, since the first layer has {} inputs and "
        "the others {}",
        rules.primitive, shape.inputs, shape.inputs_of(1));
  }
}

/// What both passes have.
template <class Op>
RnnRules check_network(const Op& op) {
  RnnRules rules{{Traits<Op>::name}};
  rules.member_of("cell", op.cell, RnnCell::lbr_gru, "RnnCell");
  rules.member_of("activation", op.activation, RnnActivation::logistic, "RnnActivation");
  rules.member_of("direction", op.direction, RnnDirection::sum, "RnnDirection");
  rules.not_negative("negative_slope", op.negative_slope);
  check_math(rules, op.math);
  rules.rank("src_layer", op.src_layer, 3);
  rules.rank("weights_layer", op.weights_layer, 5);
  rules.rank("weights_iter", op.weights_iter, 5);
  rules.shape = shape_of(op);
  rules.data = op.src_layer.dtype();
  if (!std::is_same_v<Op, Rnn> || !is_byte(rules.data)) rules.floating("src_layer", rules.data);
  check_weights(rules, op);
  rules.state("src_iter", op.src_iter, rules.shape.initial);
  rules.cell_state("src_iter_c", op.src_iter_c);
  return rules;
}

void check_quantization(const Rnn& op) {
  const auto& [scale, zero_point] = op.weights_quantization;
  if (!is_byte(op.src_layer.dtype())) {
    if (op.data_scale == 1 && op.data_zero_point == 0 && !scale && !zero_point) return;
    invalid("rnn: src_layer is of type {}; with scales or a zero point it must be u8 or s8",
            name(op.src_layer.dtype()));
  }
  if (op.training) invalid("rnn: training is true; with an 8-bit src_layer it must be false");
  if (!(op.data_scale > 0) || std::isinf(op.data_scale)) {
    invalid("rnn: data_scale is {}; it must be finite and above 0", op.data_scale);
  }
  if (!std::isfinite(op.data_zero_point)) {
    invalid("rnn: data_zero_point is {}; it must be finite", op.data_zero_point);
  }
  if (zero_point) invalid("rnn: weights_quantization has a zero point; it must have none");
  if (scale && (*scale & ~(per_axis(3) | per_axis(4))) != 0) {
    invalid("rnn: weights_quantization has the mask {}; it must name only axes 3 and 4", *scale);
  }
}

/// Products take all gates as one axis, so no block may reach from one gate into the next.
TensorDesc chosen_layout(const TensorDesc& weights, DType data, bool backward, bool recurrent,
                         const Device& device) {
  if (!weights.is_any()) return weights;
  const Dims& dims = weights.dims();
  const std::int64_t all_gates = dims[3] * dims[4];
  const auto [columns, terms] =
      rnn_packing(device, data, weights.dtype(), backward ? all_gates : dims[2],
                  backward ? dims[2] : all_gates);
  if (columns > 0 && (dims[3] == 1 || dims[4] % (backward ? terms : columns) == 0)) {
    return {dims, weights.dtype(),
            backward ? text("abcde{}c{}e", columns, terms) : text("abdec{}e{}c", columns, terms)};
  }
  // A GPU's fused step reads along the terms, and every other product along the columns.
  const bool along_terms = recurrent && columns == 0;
  return {dims, weights.dtype(), along_terms == backward ? "ldigo" : "ldgoi"};
}

template <class Op>
void choose_all_weights(Op& op, const Device& device) {
  for (TensorDesc* weights : {&op.weights_layer, &op.weights_deeper, &op.weights_iter}) {
    *weights = chosen_layout(*weights, op.src_layer.dtype(), std::is_same_v<Op, RnnBackward>,
                             weights == &op.weights_iter, device);
  }
}

Argument optional_output(const char* name, const TensorDesc& desc, bool in_place = false) {
  return {name, desc, desc.given() ? Use::optional_output : Use::none, in_place};
}

template <class Op>
Arguments network_arguments(const Op& op, Use workspace) {
  const TensorDesc lengths({op.src_layer.dims()[1]}, DType::s32);
  return {separate_input("src_layer", op.src_layer),
          input("src_iter", op.src_iter),
          input("src_iter_c", op.src_iter_c),
          separate_input("weights_layer", op.weights_layer),
          separate_input("weights_deeper", op.weights_deeper),
          separate_input("weights_iter", op.weights_iter),
          {"lengths", lengths, op.variable_lengths ? Use::input : Use::none},
          {"workspace", op.workspace, workspace}};
}

template <class Op>
RnnProblem network_problem(const Op& op, const Arguments& arguments) {
  return {shape_of(op),  arguments,         std::is_same_v<Op, RnnBackward>,
          op.activation, op.negative_slope, op.math};
}

/// `types` are those of --dt after the weights'.
template <class Op>
std::string network_line(const Op& op, Slots slots, std::string_view options,
                         const TensorDesc& output, const std::array<DType, 5>& types) {
  constexpr std::array cells{"VANILLA_RNN", "VANILLA_LSTM", "VANILLA_GRU", "LBR_GRU"};
  constexpr std::array activations{"TANH", "RELU", "LOGISTIC"};
  constexpr std::array directions{"left2right", "right2left", "concat", "sum"};
  std::string line = text("--rnn {} --alg={}", options, cells[static_cast<int>(op.cell)]);
  if (op.cell == RnnCell::vanilla) {
    line += text(" --activation={}", activations[static_cast<int>(op.activation)]);
    if (op.negative_slope != 0) line += text(" --alpha={}", op.negative_slope);
  }
  line += text(" --direction={}", directions[static_cast<int>(op.direction)]);
  if (op.join_each_layer) line += " --join-each-layer=true";
  if (op.variable_lengths) line += " --variable-lengths=true";
  line += math_text(op.math);
  line += text(" --dt={}:{}", name(op.src_layer.dtype()), name(op.weights_iter.dtype()));
  for (const DType type : types) line += text(":{}", name(type));
  line += text(" --tag={}:{}:{}", op.src_layer.tag(),
               op.weights_iter.is_any() ? "any" : op.weights_iter.tag(), output.tag());

  std::string without;
  const Arguments arguments = Traits<Op>::arguments(op);
  for (int slot = 0; slot < std::ssize(arguments); ++slot) {
    const std::string_view tensor = arguments[slot].name;
    const bool may_lack = tensor.ends_with("_iter_c")
                              ? op.cell == RnnCell::lstm
                              : arguments[slot].is_optional() || tensor.ends_with("src_iter") ||
                                    tensor.ends_with("dst_iter") || tensor == "bias";
    if (may_lack && slots[slot] == nullptr) without += text("+{}", tensor);
  }
  // States have no tags, and benchdnn's one kind of gap stands for any.
  const auto is_state_with_gaps = [](const Argument& argument) {
    const TensorDesc& desc = argument.desc;
    return desc.rank() == 4 && !desc.same_layout(desc.dense(desc.dtype()));
  };
  if (std::ranges::any_of(arguments, is_state_with_gaps)) line += " --trivial-strides=false";
  if (!without.empty()) line += " --without=" + without.substr(1);
  const RnnShape shape = shape_of(op);
  return line + text(" l{}t{}mb{}sic{}slc{}dhc{}", shape.layers, shape.steps, shape.batch,
                     shape.initial, shape.inputs, shape.hidden);
}

}  // namespace

Rnn Traits<Rnn>::complete(Rnn op) {
  const RnnRules rules = check_network(op);
  check_quantization(op);
  if (op.bias.given()) rules.bias("bias", op.bias);
  rules.complete_output("dst_layer", op.dst_layer, op.src_layer);
  rules.complete_states(op.dst_iter, op.dst_iter_c, rules.shape.hidden, op.src_iter, op.src_iter_c);
  rules.state("dst_iter", op.dst_iter, rules.shape.hidden);
  rules.cell_state("dst_iter_c", op.dst_iter_c);
  if (op.training) {
    rules.complete_workspace(op.workspace);
  } else {
    op.workspace = {};
  }
  return op;
}

void Traits<Rnn>::choose_weights(Rnn& op, const Device& device) { choose_all_weights(op, device); }

Arguments Traits<Rnn>::arguments(const Rnn& op) {
  Arguments arguments = network_arguments(op, op.training ? Use::output : Use::none);
  arguments.insert(arguments.end(), {separate_input("bias", op.bias),
                                     {"dst_layer", op.dst_layer, Use::output},
                                     optional_output("dst_iter", op.dst_iter, true),
                                     optional_output("dst_iter_c", op.dst_iter_c, true),
                                     scale_argument("weights_quantization.scale",
                                                    op.weights_quantization, op.weights_iter),
                                     {"weights_quantization.zero_point"}});
  return arguments;
}

RnnProblem Traits<Rnn>::problem(const Rnn& op, const Arguments& arguments) {
  RnnProblem problem = network_problem(op, arguments);
  problem.data_scale = op.data_scale;
  problem.data_zero_point = op.data_zero_point;
  return problem;
}

std::string Traits<Rnn>::line(const Rnn& op, Slots slots) {
  std::string options = op.training ? "--prop=FWD_D" : "--prop=FWD_I";
  if (const auto& mask = op.weights_quantization.scale) {
    options += *mask == per_tensor ? " --scaling=common" : " --scaling=per_oc";
  }
  return network_line(op, slots, options, op.dst_layer,
                      {op.dst_layer.dtype(), op.dst_iter.dtype(), op.dst_iter_c.dtype(),
                       op.bias.dtype(), DType::f32});
}

RnnBackward Traits<RnnBackward>::complete(RnnBackward op) {
  const RnnRules rules = check_network(op);
  const RnnShape& shape = rules.shape;
  rules.complete_output("diff_dst_layer", op.diff_dst_layer, op.src_layer);
  rules.state("diff_dst_iter", op.diff_dst_iter, shape.hidden);
  rules.cell_state("diff_dst_iter_c", op.diff_dst_iter_c);
  rules.complete_states(op.diff_src_iter, op.diff_src_iter_c, shape.initial, op.src_iter,
                        op.src_iter_c);
  rules.state("diff_src_iter", op.diff_src_iter, shape.initial);
  rules.cell_state("diff_src_iter_c", op.diff_src_iter_c);

  const auto like = [&](std::string_view tensor, TensorDesc& diff, const TensorDesc& of) {
    const std::string label = text("diff_{}", tensor);
    if (!of.given()) {
      if (diff.given()) invalid("{}: {} is given; so must {} be", name, label, tensor);
      return;
    }
    if (!diff.given()) {
      diff = of.blocks().empty() ? of.dense(of.dtype()) : TensorDesc(of.dims(), of.dtype());
    }
    rules.same_dims(label, diff, tensor, of.dims());
    rules.floating(label, diff.dtype());
  };
  like("src_layer", op.diff_src_layer, op.src_layer);
  like("weights_layer", op.diff_weights_layer, op.weights_layer);
  like("weights_deeper", op.diff_weights_deeper, op.weights_deeper);
  like("weights_iter", op.diff_weights_iter, op.weights_iter);
  if (!op.diff_bias.given()) op.diff_bias = {bias_dims(shape), DType::f32};
  rules.bias("diff_bias", op.diff_bias);
  rules.complete_workspace(op.workspace);
  return op;
}

void Traits<RnnBackward>::choose_weights(RnnBackward& op, const Device& device) {
  choose_all_weights(op, device);
}

Arguments Traits<RnnBackward>::arguments(const RnnBackward& op) {
  Arguments arguments = network_arguments(op, Use::input);
  arguments.insert(arguments.end(), {separate_input("diff_dst_layer", op.diff_dst_layer),
                                     input("diff_dst_iter", op.diff_dst_iter),
                                     input("diff_dst_iter_c", op.diff_dst_iter_c),
                                     optional_output("diff_src_layer", op.diff_src_layer),
                                     optional_output("diff_src_iter", op.diff_src_iter, true),
                                     optional_output("diff_src_iter_c", op.diff_src_iter_c, true),
                                     optional_output("diff_weights_layer", op.diff_weights_layer),
                                     optional_output("diff_weights_deeper", op.diff_weights_deeper),
                                     optional_output("diff_weights_iter", op.diff_weights_iter),
                                     optional_output("diff_bias", op.diff_bias)});
  return arguments;
}

RnnProblem Traits<RnnBackward>::problem(const RnnBackward& op, const Arguments& arguments) {
  RnnProblem problem = network_problem(op, arguments);
  problem.accumulate = op.accumulate;
  return problem;
}

std::string Traits<RnnBackward>::line(const RnnBackward& op, Slots slots) {
  const DType data = op.src_layer.dtype();
  return network_line(op, slots, op.accumulate ? "--prop=BWD_DW" : "--prop=BWD_DW --flags=O",
                      op.diff_dst_layer,
                      {data, op.src_iter.given() ? op.src_iter.dtype() : data,
                       op.src_iter_c.dtype(), DType::f32, op.diff_dst_layer.dtype()});
}

}  // namespace treadle::detail
