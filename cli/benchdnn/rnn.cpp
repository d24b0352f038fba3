#include "ops/rnn.hpp"

#include <algorithm>
#include <cmath>

#include "benchdnn/attributes.hpp"
#include "test_data.hpp"

namespace treadle::cli::benchdnn {
namespace {

RnnCell read_cell(std::string_view text) {
  const std::size_t index = read_choice(text, {"VANILLA_RNN", "VANILLA_LSTM", "VANILLA_GRU",
                                               "LBR_GRU", "VANILLA_AUGRU", "LBR_AUGRU"});
  if (index > 3) unsupported("Treadle has no {}", text);
  return static_cast<RnnCell>(index);
}

RnnActivation read_activation(std::string_view text) {
  return static_cast<RnnActivation>(read_choice(text, {"TANH", "RELU", "LOGISTIC", "UNDEF"}) % 3);
}

RnnDirection read_way(std::string_view text) {
  return static_cast<RnnDirection>(
      read_choice(text, {"left2right", "right2left", "concat", "sum"}));
}

std::optional<AxisMask> read_scaling(std::string_view text) {
  const std::size_t index = read_choice(text, {"", "common", "per_oc"});
  if (index == 0) return std::nullopt;
  return index == 1 ? per_tensor : per_axis(3) | per_axis(4);
}

bool read_overwrite(std::string_view text) { return read_choice(text, {"", "O"}) == 1; }

Items read_without(std::string_view text) {
  static const Items names = split(
      "src_iter src_iter_c bias dst_iter dst_iter_c diff_dst_iter diff_dst_iter_c diff_src_layer "
      "diff_src_iter diff_src_iter_c diff_weights_layer diff_weights_deeper diff_weights_iter "
      "diff_bias",
      ' ');
  Items left_out;
  if (text.empty()) return left_out;
  for (const std::string_view name : split(text, '+')) {
    left_out.push_back(names[read_choice(name, names)]);
  }
  return left_out;
}

/// In the order of --dt.
struct RnnTypes {
  DType src;
  DType weights;
  DType dst;
  DType state;
  DType cell;
  DType bias;
  DType gradients;
};

RnnTypes read_type_list(std::string_view text) {
  const Items items = read_items(text, 7);
  const DType src = read_type(items[0]).value_or(DType::f32);
  const auto type = [&](int i, DType usual) { return read_type(item(items, i)).value_or(usual); };
  return {src,
          type(1, is_integer(src) ? DType::s8 : src),
          type(2, src),
          type(3, src),
          type(4, DType::f32),
          type(5, DType::f32),
          type(6, DType::f32)};
}

RnnTypes read_cfg(std::string_view text) {
  static const Items names = split(
      "f32 bf16 bf16f32 f16 f16f32 u8u8u8u8 u8u8u8f32 f32u8f32u8 f32u8f32f32 s8s8s8s8 s8s8s8f32 "
      "f32s8f32s8 f32s8f32f32",
      ' ');
  static const Items lists = split(
      "f32 bf16::::bf16:bf16 bf16 f16::::f16:f16 f16 u8 u8::f32 u8:::f32 u8::f32:f32 s8 s8::f32 "
      "s8:::f32 s8::f32:f32",
      ' ');
  return read_type_list(lists[read_choice(text, names)]);
}

detail::RnnShape read_shape(Combination& given) {
  const Keys keys(given.descriptor, {"l", "t", "mb", "sic", "slc", "dhc", "dic"});
  const auto overridden = [&](std::string_view key, std::int64_t fallback) {
    const std::int64_t size = read_size(given[key]);
    return size == 0 ? keys.size(key, fallback) : size;
  };
  const std::int64_t initial = keys.size("sic");
  const std::int64_t hidden = keys.size("dhc", initial);
  if (read_bool(given["with-peephole"])) unsupported("Treadle has no peephole");
  if (read_bool(given["with-projection"]) || keys.size("dic", hidden) != hidden) {
    unsupported("Treadle has no projection");
  }
  return {read_cell(given["alg"]),
          read_way(given["direction"]),
          read_bool(given["join-each-layer"]),
          overridden("l", 1),
          overridden("t", 1),
          overridden("mb", 2),
          keys.size("slc", initial),
          hidden,
          initial};
}

/// Makes the descriptors of one problem.
class Tensors {
 public:
  explicit Tensors(Combination& given)
      : shape(read_shape(given)),
        types(given["dt"].empty() ? read_cfg(given["cfg"]) : read_type_list(given["dt"])),
        without(read_without(given["without"])),
        tags_(read_items(given["tag"], 3)),
        gap_(read_bool(given["trivial-strides"]) ? 0 : 1) {}

  bool has(std::string_view name) const {
    return std::ranges::count(without, name) == 0 &&
           (shape.cell == RnnCell::lstm || !name.ends_with("_c"));
  }

  TensorDesc src(DType type) const { return sequences(shape.inputs, type, item(tags_, 0)); }
  TensorDesc dst(DType type) const { return sequences(shape.outputs(), type, item(tags_, 2)); }

  TensorDesc state(std::string_view name, DType type) const {
    if (!has(name)) return {};
    const std::int64_t width = name.ends_with("src_iter") ? shape.initial : shape.hidden;
    const TensorDesc wider({shape.layers, shape.directions(), shape.batch, width + gap_}, type);
    return TensorDesc::strided({shape.layers, shape.directions(), shape.batch, width}, type,
                               wider.strides());
  }

  TensorDesc bias(DType type) const {
    return {{shape.layers, shape.directions(), shape.bias_gates(), shape.hidden}, type};
  }

  TensorDesc weights(std::int64_t layers, std::int64_t inputs, DType type) const {
    const Dims dims{layers, shape.directions(), inputs, shape.gates(), shape.hidden};
    const std::string_view tag = item(tags_, 1);
    return tag == "any" || tag.empty() ? TensorDesc::any(dims, type) : tensor(dims, type, tag);
  }

  const detail::RnnShape shape;
  const RnnTypes types;
  const Items without;

 private:
  /// As in benchdnn, the gap is along the outermost axis. A tag with strides has its own.
  TensorDesc sequences(std::int64_t width, DType type, std::string_view tag) const {
    const TensorDesc dense = tensor({shape.steps, shape.batch, width}, type, tag);
    if (tag.find('@') != std::string_view::npos) return dense;
    Dims strides = dense.strides();
    strides[static_cast<int>(std::ranges::max_element(strides) - strides.begin())] += gap_;
    return TensorDesc::strided(dense.dims(), type, strides, dense.blocks());
  }

  Items tags_;
  int gap_;
};

template <class Op>
Op read_network(Combination& given, const Tensors& tensors) {
  const detail::RnnShape& shape = tensors.shape;
  const DType weights = tensors.types.weights;
  const bool splits = shape.layers > 1 && shape.inputs != shape.inputs_of(1);
  return {.cell = shape.cell,
          .activation = read_activation(given["activation"]),
          .negative_slope = read_float(given["alpha"]),
          .direction = shape.direction,
          .join_each_layer = shape.join_each_layer,
          .src_layer = tensors.src(tensors.types.src),
          .src_iter = tensors.state("src_iter", tensors.types.state),
          .src_iter_c = tensors.state("src_iter_c", tensors.types.cell),
          .weights_layer = tensors.weights(splits ? 1 : shape.layers, shape.inputs, weights),
          .weights_deeper = splits ? tensors.weights(shape.layers - 1, shape.inputs_of(1), weights)
                                   : TensorDesc(),
          .weights_iter = tensors.weights(shape.layers, shape.initial, weights),
          .variable_lengths = read_bool(given["variable-lengths"]),
          .math = read_math_mode(given["attr-fpmath"])};
}

Rnn read_forward(Combination& given, const Tensors& tensors) {
  const RnnTypes& types = tensors.types;
  auto op = read_network<Rnn>(given, tensors);
  if (tensors.has("bias")) op.bias = tensors.bias(types.bias);
  op.dst_layer = tensors.dst(types.dst);
  op.dst_iter = tensors.state("dst_iter", types.state);
  op.dst_iter_c = tensors.state("dst_iter_c", types.cell);
  op.training = read_direction(given["prop"]).training;
  if (is_integer(types.src)) {
    // These cover -1 to 1. A u8 zero point need not be whole, and this one isn't.
    op.data_scale = 1.0F / 127;
    op.data_zero_point = types.src == DType::u8 ? 127.25F : 0;
    op.weights_quantization.scale = read_scaling(given["scaling"]).value_or(per_tensor);
  }
  return op;
}

RnnBackward read_backward(Combination& given, const Tensors& tensors) {
  const DType type = tensors.types.gradients;
  auto op = read_network<RnnBackward>(given, tensors);
  const auto like = [&](const TensorDesc& weights) {
    return weights.given() ? weights.dense(type) : weights;
  };
  op.diff_dst_layer = tensors.dst(type);
  op.diff_dst_iter = tensors.state("diff_dst_iter", type);
  op.diff_dst_iter_c = tensors.state("diff_dst_iter_c", type);
  op.diff_src_layer = tensors.src(type);
  op.diff_src_iter = tensors.state("diff_src_iter", type);
  op.diff_src_iter_c = tensors.state("diff_src_iter_c", type);
  op.diff_weights_layer = like(op.weights_layer);
  op.diff_weights_deeper = like(op.weights_deeper);
  op.diff_weights_iter = like(op.weights_iter);
  op.diff_bias = tensors.bias(type);
  op.accumulate = !read_overwrite(given["flags"]);
  return op;
}

/// Data as in a real network, whose gates neither saturate nor magnify errors from step to step.
void choose_values(const Tensors& tensors, Case& problem) {
  const detail::RnnShape& shape = tensors.shape;
  const auto draw = [&](const char* name, double low, double high) {
    problem.draws[name] = [=](const Dims&, std::uint64_t bits) { return between(low, high, bits); };
  };
  const auto limit = [](std::int64_t terms) { return 1 / std::sqrt(1.0 + terms); };
  if (is_integer(tensors.types.src)) {
    const double most = limit(std::max({shape.inputs, shape.outputs(), shape.initial})) / 128;
    draw("weights_quantization.scale", most / 2, most);
  } else {
    draw("src_layer", -1, 1);
    draw("weights_layer", -2 * limit(shape.inputs), 2 * limit(shape.inputs));
    draw("weights_deeper", -2 * limit(shape.inputs_of(1)), 2 * limit(shape.inputs_of(1)));
    draw("weights_iter", -limit(shape.initial), limit(shape.initial));
  }
  if (!is_integer(tensors.types.state)) draw("src_iter", -1, 1);
  for (const char* name :
       {"src_iter_c", "bias", "diff_dst_layer", "diff_dst_iter", "diff_dst_iter_c"}) {
    draw(name, -1, 1);
  }
  draw("lengths", -1, static_cast<double>(shape.steps) + 2);
  problem.draws["workspace"] = [cell = shape.cell](const Dims& at, std::uint64_t bits) {
    const bool is_logistic =
        cell != RnnCell::vanilla && (at[4] < 2 || (cell == RnnCell::lstm && at[4] == 3));
    return between(is_logistic ? 0 : -1, 1, bits);
  };
}

Case make_rnn(Combination& given) {
  const Tensors tensors(given);
  const Direction pass = read_direction(given["prop"]);
  Case problem;
  problem.takes_special_values = false;
  if (pass.forward) {
    problem.op = read_forward(given, tensors);
  } else {
    problem.op = read_backward(given, tensors);
  }
  for (const char* name :
       {"dst_iter", "dst_iter_c", "diff_src_layer", "diff_src_iter", "diff_src_iter_c",
        "diff_weights_layer", "diff_weights_deeper", "diff_weights_iter", "diff_bias"}) {
    if (tensors.has(name)) problem.optional.insert(name);
  }
  choose_values(tensors, problem);

  const detail::RnnShape& shape = tensors.shape;
  if (is_integer(tensors.types.src) && (!pass.forward || pass.training)) {
    problem.skip = "8 bits are for inference only";
  } else if (shape.initial != shape.hidden && (shape.steps != 1 || shape.cell > RnnCell::lstm)) {
    problem.skip = "sic must equal dhc, but for one step of a vanilla RNN or an LSTM";
  }
  return problem;
}

}  // namespace

Driver rnn_driver() {
  return {{{"prop", "FWD_I", valid<read_direction>},
           {"cfg", "f32", valid<read_cfg>},
           {"dt", "", valid<read_type_list>},
           {"tag", "any:any:any", each_valid<check_tag, 3>},
           {"alg", "VANILLA_RNN", valid<read_cell>},
           {"with-peephole", "false", valid<read_bool>},
           {"with-projection", "false", valid<read_bool>},
           {"scaling", "", valid<read_scaling>},
           {"scaling-proj", "", valid<read_scaling>},
           {"flags", "", valid<read_overwrite>},
           {"direction", "left2right", valid<read_way>},
           {"join-each-layer", "false", valid<read_bool>},
           {"variable-lengths", "false", valid<read_bool>},
           {"without", "", valid<read_without>},
           {"activation", "RELU", valid<read_activation>},
           {"alpha", "0", valid<read_float>},
           {"skip-nonlinear", "false", valid<read_bool>},
           {"trivial-strides", "true", valid<read_bool>},
           {"l", "0", valid<read_size>},
           {"t", "0", valid<read_size>},
           {"mb", "0", valid<read_size>}},
          make_rnn};
}

}  // namespace treadle::cli::benchdnn
