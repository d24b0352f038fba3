// What a request makes of its attributes.

#include <algorithm>
#include <string>

#include "algorithms.hpp"
#include "request.hpp"

namespace treadle::onednn {
namespace {

/// oneDNN ignores the bits of axes that a tensor lacks.
AxisMask within(int mask, const TensorDesc& tensor) { return mask & (per_axis(tensor.rank()) - 1); }

Dims along(Dims dims, AxisMask mask) {
  for (int axis = 0; axis < dims.size(); ++axis) {
    if ((mask & per_axis(axis)) == 0) dims[axis] = 1;
  }
  return dims;
}

/// Only a call can tell whether a group divides an axis whose size is left to run time.
ValueForm without_open_groups(ValueForm form, const dnnl_memory_desc& tensor) {
  auto group = form.groups.rbegin();
  for (int axis = tensor.rank - 1; axis >= 0 && group != form.groups.rend(); --axis, ++group) {
    if (tensor.dims[axis] == DNNL_RUNTIME_DIM_VAL) *group = 1;
  }
  return form;
}

/// Sees values in groups as one for each position of `dims`: each is repeated by a stride of 0.
TensorDesc ungrouped(const ValueForm& form, const Dims& dims) {
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
  const auto prepend = [&](std::int64_t size, std::int64_t stride) {
    sizes.insert(sizes.begin(), size);
    strides.insert(strides.begin(), stride);
  };
  std::int64_t count = 1;
  auto group = form.groups.rbegin();
  for (int axis = dims.size() - 1; axis >= 0; --axis) {
    const std::int64_t size = group != form.groups.rend() ? *group++ : 1;
    if (dims[axis] == 1) continue;
    if (dims[axis] % size != 0) unimplemented("a group of values must divide its axis");
    if (size > 1) prepend(size, 0);
    prepend(dims[axis] / size, count);
    count *= dims[axis] / size;
  }
  return TensorDesc::strided(sizes, dtype_of(form.type), strides);
}

}  // namespace

PostOps Request::post_ops(const TensorDesc& dst) {
  took_post_ops_ = true;
  const Types own_types = std::exchange(types_, Types::usual);
  PostOps chain;
  for (const PostOpEntry& entry : attr().post_ops.entries) {
    const int base = DNNL_ARG_ATTR_MULTIPLE_POST_OP(static_cast<int>(chain.size()));
    if (const auto* sum = std::get_if<SumEntry>(&entry)) {
      SumPostOp step{sum->scale, sum->zero_point};
      if (sum->type != dnnl_data_type_undef) step.dtype = dtype_of(sum->type);
      chain.emplace_back(step);
    } else if (const auto* eltwise = std::get_if<EltwiseEntry>(&entry)) {
      chain.emplace_back(Activation{eltwise_alg(eltwise->alg), eltwise->alpha, eltwise->beta});
    } else if (const auto* binary = std::get_if<BinaryEntry>(&entry)) {
      if (binary->alg == dnnl_binary_select) unimplemented("Treadle has no select post-op");
      const int id = pd_.post_op_operands.emplace_back(base | DNNL_ARG_SRC_1);
      chain.emplace_back(BinaryPostOp{binary_alg(binary->alg), input(id, &binary->operand, dst)});
    } else if (const auto* prelu = std::get_if<PReluEntry>(&entry)) {
      const TensorDesc slope(along(dst.dims(), prelu->mask), DType::f32, Layout::channels_last);
      inferred(pd_.post_op_operands.emplace_back(base | DNNL_ARG_WEIGHTS), Role::input, slope);
      chain.emplace_back(PReluPostOp{slope});
    } else {
      unimplemented("Treadle has no depthwise post-op");
    }
  }
  types_ = own_types;
  return chain;
}

std::optional<AxisMask> Request::values(int id, const TensorDesc& tensor, DType wanted) {
  const auto found = attr().values.find(id);
  if (found == attr().values.end()) return std::nullopt;
  const int owner = id & ~(DNNL_ARG_ATTR_SCALES | DNNL_ARG_ATTR_ZERO_POINTS);
  const auto described = std::ranges::find(pd_.arguments, owner, &Argument::id);
  const ValueForm form = without_open_groups(
      found->second, described != pd_.arguments.end() ? described->desc : no_desc);
  if (form.is_computed) unimplemented("Treadle has no dynamic quantization");
  taken_values_.insert(id);

  const AxisMask mask = within(form.mask, tensor);
  const TensorDesc given = ungrouped(form, along(tensor.dims(), mask));
  const auto count = static_cast<std::int64_t>(given.bytes()) / size_of(given.dtype());
  Argument& argument = add(id, Role::value, desc_of({{count}, given.dtype()}));
  if (given.dtype() != wanted || count != given.elements()) {
    const Reorder widen{.src = given, .dst = {given.dims(), wanted}};
    argument.widen = std::make_shared<Plan<Reorder>>(treadle::plan(argument.engine->engine, widen));
  }
  return mask;
}

Quantization Request::quantization(int id, const TensorDesc& tensor) {
  if (attr().values.empty()) return {};
  return {values(DNNL_ARG_ATTR_SCALES | id, tensor, DType::f32),
          values(DNNL_ARG_ATTR_ZERO_POINTS | id, tensor, DType::s32)};
}

Quantization Request::single_scale(int id, const TensorDesc& tensor) {
  const std::optional<AxisMask> mask = values(DNNL_ARG_ATTR_SCALES | id, tensor, DType::f32);
  if (mask.value_or(per_tensor) != per_tensor) unimplemented("this source takes a single scale");
  return {mask};
}

Quantization Request::rnn_weights_quantization(const TensorDesc& weights, bool reciprocal) {
  RnnWeightsScales set = attr().rnn_weights.value_or(RnnWeightsScales{0, {1}});
  const AxisMask mask = within(set.mask, weights);
  const TensorDesc scales(along(weights.dims(), mask), DType::f32);
  require(std::ssize(set.scales) >= scales.elements(), "the weights' mask needs more scales");
  if (reciprocal) {
    for (float& scale : set.scales) scale = 1 / scale;
  }
  Argument& argument = add(rnn_weights_scales, Role::constant, desc_of(scales));
  argument.constant = std::make_shared<Buffer>(argument.engine->engine, scales.bytes());
  argument.engine->service.copy(argument.constant->data(), set.scales.data(), scales.bytes());
  return {mask};
}

MathMode Request::math() const {
  switch (attr().math) {
    case dnnl_fpmath_mode_bf16: return MathMode::bf16;
    case dnnl_fpmath_mode_f16: return MathMode::f16;
    case dnnl_fpmath_mode_tf32: return MathMode::tf32;
    case dnnl_fpmath_mode_any: return MathMode::any;
    default: return MathMode::strict;
  }
}

// The math mode only permits shortcuts, and Treadle is always deterministic, so those need no
// check.
void Request::check_attributes() const {
  const dnnl_primitive_attr& set = attr();
  if (!took_post_ops_ && !set.post_ops.entries.empty()) {
    unimplemented("this primitive takes no post-ops");
  }
  for (const auto& [id, form] : set.values) {
    if (taken_values_.contains(id)) continue;
    const int kind =
        id & DNNL_ARG_ATTR_ZERO_POINTS ? DNNL_ARG_ATTR_ZERO_POINTS : DNNL_ARG_ATTR_SCALES;
    unimplemented(std::string("this primitive takes no ") +
                  (kind == DNNL_ARG_ATTR_SCALES ? "scales" : "zero points") + " for the argument " +
                  std::to_string(id & ~kind));
  }
  if (set.rnn_projection || (!took_rnn_scales_ && (set.rnn_data || set.rnn_weights))) {
    unimplemented("this primitive doesn't take these RNN scales");
  }
  if (set.dropout) unimplemented("Treadle has no dropout");
  if (set.has_precomputed_reductions) unimplemented("Treadle takes no precomputed reductions");
  if (!set.stochastic_arguments.empty()) {
    unimplemented("Treadle doesn't draw oneDNN's random numbers for stochastic rounding");
  }
  const auto is_float_input = [](const Argument& argument) {
    return (argument.id == DNNL_ARG_SRC || argument.id == DNNL_ARG_WEIGHTS ||
            argument.id == DNNL_ARG_DIFF_DST || argument.id == DNNL_ARG_MULTIPLE_SRC) &&
           !is_integer(dtype_of(argument.desc.type));
  };
  if (set.accumulation == dnnl_accumulation_mode_f16 ||
      (set.accumulation == dnnl_accumulation_mode_s32 &&
       std::ranges::any_of(pd_.arguments, is_float_input))) {
    unimplemented("Treadle sums floats in f32 and integers in s32");
  }
}

}  // namespace treadle::onednn
