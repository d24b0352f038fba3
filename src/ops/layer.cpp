#include "ops/layer.hpp"

#include <array>
#include <cmath>
#include <optional>

namespace treadle::detail {
namespace {

using Slot = ContractionSlots;
using Form = ContractionProblem::Form;

/// Of a stride, a dilation or a padding.
constexpr std::int64_t max_step = std::int64_t{1} << 31;
/// Of an image with its padding and its window, so that a position has room in one number.
constexpr double max_positions = 0x1p48;
/// A plan that scatters has a product for each phase of the strides.
constexpr std::int64_t max_phases = 1 << 16;

void check_type(const Layer& layer, Slot::Slot slot, const TensorDesc& desc) {
  const Rules rules{layer.name};
  rules.tensor(layer.label(slot), desc);
  if (layer.pass != LayerPass::forward) {
    rules.floating(layer.label(slot), desc.dtype());
  } else if (slot <= Slot::weights && desc.dtype() == DType::s32) {
    invalid("{}: {} is of type s32; it must be f32, bf16, f16, s8 or u8", layer.name,
            layer.label(slot));
  }
}

void check_rank(const Layer& layer, Slot::Slot slot, const TensorDesc& desc, int least, int most) {
  if (desc.rank() >= least && desc.rank() <= most) return;
  invalid("{}: {} has the shape {}; it must have {} axes", layer.name, layer.label(slot),
          shape_text(desc.dims()),
          least == most ? text("{}", least) : text("{} to {}", least, most));
}

void complete_steps(const Layer& layer, const char* name, Dims& values, int spaces,
                    std::int64_t least) {
  if (values.size() == 0) values = std::vector<std::int64_t>(spaces, least > 0 ? 1 : 0);
  if (values.size() != spaces) {
    invalid("{}: {} has {} values; it must have {}, one for each spatial axis, or none", layer.name,
            name, values.size(), spaces);
  }
  for (int i = 0; i < spaces; ++i) {
    if (values[i] < least) {
      invalid("{}: {}[{}] is {}; it must be at least {}", layer.name, name, i, values[i], least);
    }
    if (values[i] > max_step) {
      fail(ErrorCode::limit_exceeded, "{}: {}[{}] is {}; the limit is 2^31", layer.name, name, i,
           values[i]);
    }
  }
}

/// Checks the groups against the weights and the tensor that is known.
void complete_groups(Layer& layer, Slot::Slot known, const Dims& dims) {
  const Dims& shape = layer.weights.dims();
  const bool grouped = shape.size() > dims.size();
  if (grouped && layer.groups == 1) layer.groups = shape[0];
  if (layer.groups < 1) {
    invalid("{}: groups is {}; it must be at least 1", layer.name, layer.groups);
  }
  if (dims[1] % layer.groups != 0) {
    invalid("{}: groups is {}; it must divide the {} channels of {}", layer.name, layer.groups,
            dims[1], layer.label(known));
  }
  if (grouped ? shape[0] != layer.groups : shape[0] % layer.groups != 0) {
    invalid("{}: groups is {}; it must {} the first axis of {}, {}", layer.name, layer.groups,
            grouped ? "be" : "divide", layer.label(Slot::weights), to_string(shape));
  }
}

/// The shape of the tensor on the other side of the weights from `known`. If that one is given, a
/// size of its that fits is taken, since strides leave a choice.
Dims opposite_shape(const Layer& layer, Slot::Slot known, const Dims& dims, const Dims& given) {
  const Dims& shape = layer.weights.dims();
  const int first = shape.size() - dims.size();
  const std::array channels{shape[first + 1], first == 1 ? shape[1] : shape[0] / layer.groups};
  const bool from_src = known == Slot::src;
  if (dims[1] / layer.groups != channels[from_src ? 0 : 1]) {
    invalid("{}: {} has the shape {}; it must fit the {} channels of {} in {} groups", layer.name,
            layer.label(Slot::weights), to_string(shape), dims[1], layer.label(known),
            layer.groups);
  }
  Dims result{dims[0], 0};
  if (__builtin_mul_overflow(channels[from_src ? 1 : 0], layer.groups, &result[1])) {
    fail(ErrorCode::limit_exceeded, "{}: the channels exceed the limit of 2^62", layer.name);
  }

  const bool from_wide = from_src == (layer.kind == LayerKind::convolution);
  double positions = 1;
  for (int i = 0; i + 2 < dims.size(); ++i) {
    const std::int64_t size = dims[2 + i];
    const std::int64_t taps = shape[first + 2 + i];
    const std::int64_t stride = layer.strides[i];
    const std::int64_t padding = layer.padding_begin[i] + layer.padding_end[i];
    if (taps < 1) {
      invalid("{}: {} has the shape {}; its kernel must not be empty", layer.name,
              layer.label(Slot::weights), to_string(shape));
    }
    positions *= 1.0 * size * (from_wide ? 1 : stride) + 1.0 * taps * layer.dilations[i] +
                 std::abs(layer.padding_begin[i]) + std::abs(layer.padding_end[i]);
    if (positions > max_positions) {
      fail(ErrorCode::limit_exceeded,
           "{}: {} has the shape {}; with its padding and window, the limit is 2^48 positions",
           layer.name, layer.label(known), to_string(dims));
    }
    const std::int64_t span = (taps - 1) * layer.dilations[i] + 1;
    const auto narrow = [&](std::int64_t wide) {
      return wide + padding < span ? 0 : (wide + padding - span) / stride + 1;
    };
    std::int64_t other = from_wide  ? narrow(size)
                         : size > 0 ? (size - 1) * stride + span - padding
                                    : 0;
    if (!from_wide && given.size() == dims.size() && narrow(given[2 + i]) == size) {
      other = given[2 + i];
    } else if (other < 1 && size > 0) {
      invalid(
          "{}: axis {} of {} has the size {}; with a window of {} and {} of padding in all, it "
          "must leave a result",
          layer.name, 2 + i, layer.label(known), size, span, padding);
    }
    result.push_back(other);
  }
  return result;
}

void check_phases(const Layer& layer, const TensorDesc& scattered) {
  std::int64_t phases = 1;
  for (int i = 0; i < layer.strides.size(); ++i) {
    phases *= std::min(layer.strides[i], scattered.dims()[2 + i]);
  }
  if (phases <= max_phases) return;
  fail(ErrorCode::limit_exceeded,
       "{}: strides is {}; each cut to its axis of the result, their product's limit is {}",
       layer.name, to_string(layer.strides), max_phases);
}

void complete_window(Layer& layer) {
  const bool from_src = layer.pass != LayerPass::data;
  const Slot::Slot known = from_src ? Slot::src : Slot::dst;
  const Slot::Slot opposite = from_src ? Slot::dst : Slot::src;
  const TensorDesc& model = from_src ? layer.src : layer.dst;
  TensorDesc& other = from_src ? layer.dst : layer.src;
  check_rank(layer, known, model, 3, 5);
  check_type(layer, Slot::weights, layer.weights);
  check_rank(layer, Slot::weights, layer.weights, model.rank(), model.rank() + 1);
  const int spaces = model.rank() - 2;
  complete_steps(layer, "strides", layer.strides, spaces, 1);
  complete_steps(layer, "dilations", layer.dilations, spaces, 1);
  complete_steps(layer, "padding_begin", layer.padding_begin, spaces, -max_step);
  complete_steps(layer, "padding_end", layer.padding_end, spaces, -max_step);
  complete_groups(layer, known, model.dims());
  const Dims dims = opposite_shape(layer, known, model.dims(), other.dims());
  if (!other.given()) other = model.dense(dims, result_type(model.dtype()));
  Rules{layer.name}.same_dims(layer.label(opposite), other, "the window's result", dims);
  const bool transposed = layer.kind == LayerKind::deconvolution;
  if (layer.pass == (transposed ? LayerPass::forward : LayerPass::data)) check_phases(layer, other);
}

void complete_inner_product(Layer& layer) {
  const Rules rules{layer.name};
  const auto with_first = [](Dims dims, std::int64_t size) {
    dims[0] = size;
    return dims;
  };
  if (layer.dst.given()) check_rank(layer, Slot::dst, layer.dst, 2, 2);
  if (layer.src.given()) check_rank(layer, Slot::src, layer.src, 2, 5);
  if (layer.pass == LayerPass::weights && !layer.weights.given()) {
    layer.weights =
        layer.src.dense(with_first(layer.src.dims(), layer.dst.dims()[1]), layer.src.dtype());
  }
  check_type(layer, Slot::weights, layer.weights);
  check_rank(layer, Slot::weights, layer.weights, 2, 5);
  const Dims& shape = layer.weights.dims();
  if (!layer.src.given()) {
    layer.src = TensorDesc(with_first(shape, layer.dst.dims()[0]), layer.dst.dtype());
  }
  rules.same_dims(layer.label(Slot::weights), layer.weights, "the outputs by a sample",
                  with_first(layer.src.dims(), shape[0]));
  const Dims dims{layer.src.dims()[0], shape[0]};
  if (!layer.dst.given()) layer.dst = TensorDesc(dims, result_type(layer.src.dtype()));
  rules.same_dims(layer.label(Slot::dst), layer.dst, "the samples by the outputs", dims);
}

/// Whether the scale varies along none but the first `axes` axes.
bool varies_within(const TensorDesc& scale, int axes) {
  return !scale.given() || std::all_of(scale.dims().begin() + axes, scale.dims().end(),
                                       [](std::int64_t size) { return size == 1; });
}

void lower_forward(const Layer& layer, ContractionProblem& problem) {
  const auto reshape = [&](int slot, int axis) {
    TensorDesc& desc = problem.tensors[slot].desc;
    if (desc.given()) desc = along_axis(desc, axis, layer.dst.rank());
  };
  const TensorDesc& scale = problem.desc(Slot::weights_scale);
  const bool src_waits = varies_within(problem.desc(Slot::src_scale), 1);
  const bool weights_wait = varies_within(scale, layer.output_axis() + 1) &&
                            (scale.elements() == 1 || scale.elements() == layer.dst.dims()[1]);
  if (src_waits) reshape(Slot::src_scale, 0);
  if (weights_wait) reshape(Slot::weights_scale, 1);
  reshape(Slot::bias, 1);
  set_forward(problem, layer.post_ops, src_waits, weights_wait);
}

/// Makes matrices of an inner product's source and weights, if each sample and each output's
/// weights are dense in one order. A gradient's taps are then one axis with its channels.
void flatten(ContractionProblem& problem) {
  TensorDesc& src = problem.tensors[Slot::src].desc;
  TensorDesc& weights = problem.tensors[Slot::weights].desc;
  if (src.rank() == 2 || src.elements() == 0 || weights.is_any()) return;
  const auto first_of = [](const TensorDesc& desc) {
    Dims dims = desc.dims();
    dims[0] = 1;
    return TensorDesc::strided(dims, DType::u8, desc.strides(), desc.blocks());
  };
  const TensorDesc sample = first_of(src);
  if (!sample.blocks().empty() || sample != first_of(weights) ||
      sample != sample.dense(DType::u8)) {
    return;
  }
  for (TensorDesc* desc : {&src, &weights}) {
    *desc = TensorDesc::strided({desc->dims()[0], sample.elements()}, desc->dtype(),
                                {desc->strides()[0], 1});
  }
}

/// Makes a batch of matmuls of the gradient of an inner product's source, one for each tap, where a
/// product for each would be too many to plan.
bool batch_taps(ContractionProblem& problem) {
  constexpr std::int64_t most_products = 256;
  const TensorDesc& weights = problem.desc(Slot::weights);
  const int rank = weights.rank();
  std::int64_t taps = 1;
  for (int axis = 2; axis < rank; ++axis) taps *= weights.dims()[axis];
  if (weights.is_any() || taps <= most_products) return false;
  for (const int slot : {Slot::src, Slot::weights, Slot::dst}) {
    // The first two axes move to the end.
    TensorDesc& desc = problem.tensors[slot].desc;
    Dims dims;
    Dims strides;
    for (int i = 0; i < rank; ++i) {
      const int axis = (i + 2) % rank;
      dims.push_back(axis < desc.rank() ? desc.dims()[axis] : 1);
      strides.push_back(axis < desc.rank() ? desc.strides()[axis] : 0);
    }
    std::vector<Block> blocks(desc.blocks().begin(), desc.blocks().end());
    for (Block& block : blocks) block.axis = (block.axis + rank - 2) % rank;
    desc = TensorDesc::strided(dims, desc.dtype(), strides, blocks);
  }
  return true;
}

}  // namespace

const char* Layer::label(Slot::Slot slot) const {
  constexpr std::array<std::array<const char*, 4>, 3> labels{
      {{"src", "weights", "dst", "bias"},
       {"diff_src", "weights", "diff_dst", ""},
       {"src", "diff_weights", "diff_dst", "diff_bias"}}};
  return labels[static_cast<int>(pass)][slot];
}

void Layer::complete() {
  const Rules rules{name};
  if (pass != LayerPass::data) rules.given(label(Slot::src), src);
  if (pass != LayerPass::forward) rules.given(label(Slot::dst), dst);
  for (TensorDesc* desc : {&src, &bias, &dst}) {
    if (desc->is_any()) *desc = TensorDesc(desc->dims(), desc->dtype(), Layout::channels_last);
  }
  if (kind == LayerKind::inner_product) {
    complete_inner_product(*this);
  } else {
    complete_window(*this);
  }
  check_type(*this, Slot::src, src);
  check_type(*this, Slot::dst, dst);
  if (bias.given()) {
    check_type(*this, Slot::bias, bias);
    rules.same_dims(label(Slot::bias), bias, "the output channels", {dst.dims()[1]});
  }
  check_attributes(rules, *this);
}

Arguments Layer::arguments() const {
  if (pass == LayerPass::forward) return forward_arguments(*this);
  Arguments list{separate_input(label(Slot::src), src),
                 separate_input(label(Slot::weights), weights),
                 separate_input(label(Slot::dst), dst)};
  list[pass == LayerPass::data ? Slot::src : Slot::weights].use = Use::output;
  if (pass == LayerPass::weights) {
    list.push_back({label(Slot::bias), bias, bias.given() ? Use::output : Use::none});
  }
  return list;
}

ContractionProblem Layer::problem(const Arguments& arguments) const {
  const bool transposed = kind == LayerKind::deconvolution;
  ContractionProblem problem{.tensors = arguments, .math = math, .groups = groups};
  for (int i = 0; i + 2 < src.rank(); ++i) {
    // With the kernel's size as the stride, each of an inner product's taps is a phase.
    problem.window[i] = kind == LayerKind::inner_product
                            ? Slide{.stride = std::max<std::int64_t>(taps(i), 1)}
                            : Slide{strides[i], dilations[i], padding_begin[i]};
  }
  if (pass == LayerPass::forward) {
    problem.form = transposed ? Form::scatter : Form::gather;
    lower_forward(*this, problem);
    return problem;
  }
  if (kind == LayerKind::inner_product) flatten(problem);
  if (pass == LayerPass::data) {
    problem.a.slot = Slot::dst;
    problem.b.slot = Slot::weights;
    problem.dst = Slot::src;
    if (kind == LayerKind::inner_product && batch_taps(problem)) {
      problem.form = Form::matmul;
      problem.window = {};
    } else {
      problem.form = transposed ? Form::gather : Form::scatter;
      problem.swapped = true;
    }
    return problem;
  }
  problem.form = Form::weights;
  // Either of an inner product's matrices can be a, and dst is best written along b's channels.
  const TensorDesc& result = problem.desc(Slot::weights);
  problem.swapped = transposed || (result.rank() == 2 && std::abs(result.strides()[1]) == 1);
  problem.a.slot = problem.swapped ? Slot::dst : Slot::src;
  problem.b.slot = problem.swapped ? Slot::src : Slot::dst;
  problem.dst = Slot::weights;
  if (bias.given()) {
    problem.summed = Slot::dst;
    problem.sums = Slot::bias;
  }
  return problem;
}

std::string Layer::line() const {
  constexpr std::array drivers{"ip", "conv", "deconv"};
  constexpr std::array directions{"FWD_I", "BWD_D", "BWD_W"};
  std::string keys = groups > 1 || output_axis() == 1 ? text("g{}", groups) : "";
  keys += text("mb{}ic{}oc{}", src.dims()[0], src.dims()[1], dst.dims()[1]);
  for (int i = 0; i + 2 < src.rank(); ++i) {
    const char axis = "dhw"[5 - src.rank() + i];
    keys += text("_i{}{}", axis, src.dims()[2 + i]);
    if (kind == LayerKind::inner_product) continue;
    keys += text("o{0}{1}k{0}{2}s{0}{3}p{0}{4}d{0}{5}", axis, dst.dims()[2 + i], taps(i),
                 strides[i], padding_begin[i], dilations[i] - 1);
  }
  return text("--{} --dir={}{} {}", drivers[static_cast<int>(kind)],
              directions[static_cast<int>(pass)], options_text(*this), keys);
}

}  // namespace treadle::detail
