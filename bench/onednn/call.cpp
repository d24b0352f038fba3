#include "call.hpp"

#include <dnnl_debug.h>

namespace treadle::peer {

namespace {

/// The two libraries give their algorithms the same names.
dnnl::algorithm find_algorithm(const std::string& name) {
  for (const int first :
       {int{dnnl_eltwise_relu}, int{dnnl_eltwise_relu_use_dst_for_bwd}, int{dnnl_binary_add}}) {
    for (int kind = first; kind < first + 32; ++kind) {
      if (name == dnnl_alg_kind2str(static_cast<dnnl_alg_kind_t>(kind))) {
        return static_cast<dnnl::algorithm>(kind);
      }
    }
  }
  throw Refusal("oneDNN has no " + name);
}

}  // namespace

Type translate(DType type) {
  switch (type) {
    case DType::f32: return Type::f32;
    case DType::bf16: return Type::bf16;
    case DType::f16: return Type::f16;
    case DType::s32: return Type::s32;
    case DType::s8: return Type::s8;
    case DType::u8: return Type::u8;
    case DType::e4m3: return Type::f8_e4m3;
    case DType::e5m2: return Type::f8_e5m2;
    case DType::f64: return Type::f64;
  }
  throw Refusal("oneDNN has no such type");
}

Desc translate(const TensorDesc& tensor) {
  const Type type = translate(tensor.dtype());
  if (tensor.rank() == 0) return {{1}, type, dnnl::memory::format_tag::a};
  const dnnl::memory::dims dims(tensor.dims().begin(), tensor.dims().end());
  if (tensor.blocks().empty()) {
    return {dims, type, dnnl::memory::dims(tensor.strides().begin(), tensor.strides().end())};
  }
  // oneDNN's API takes a blocked layout only as an enumerator.
  const std::string name = tensor.tag();
  for (int tag = 0; tag < dnnl_format_tag_last; ++tag) {
    if (name == dnnl_fmt_tag2str(static_cast<dnnl_format_tag_t>(tag))) {
      return {dims, type, static_cast<dnnl::memory::format_tag>(tag)};
    }
  }
  throw Refusal("oneDNN has no tag " + name);
}

Desc describe(const TensorDesc& tensor) {
  if (!tensor.given()) return {};
  if (!tensor.is_any()) return translate(tensor);
  return {{tensor.dims().begin(), tensor.dims().end()},
          translate(tensor.dtype()),
          dnnl::memory::format_tag::any};
}

dnnl::algorithm translate(EltwiseAlg alg, bool from_dst) {
  return find_algorithm("eltwise_" + std::string(name(alg)) + (from_dst ? "_use_dst_for_bwd" : ""));
}

dnnl::algorithm translate(BinaryAlg alg) {
  return find_algorithm("binary_" + std::string(name(alg)));
}

void Call::add_post_ops(const PostOps& post_ops) {
  dnnl::post_ops chain;
  for (const PostOp& step : post_ops) {
    const int argument = DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len());
    if (const auto* function = std::get_if<Activation>(&step)) {
      chain.append_eltwise(translate(function->alg), function->alpha, function->beta);
    } else if (const auto* binary = std::get_if<BinaryPostOp>(&step)) {
      chain.append_binary(translate(binary->alg), translate(binary->operand));
      add(argument | DNNL_ARG_SRC_1, binary->operand);
    } else if (const auto* sum = std::get_if<SumPostOp>(&step)) {
      chain.append_sum(sum->scale, sum->zero_point,
                       sum->dtype ? translate(*sum->dtype) : Type::undef);
    } else {
      const TensorDesc& slope = std::get<PReluPostOp>(step).slope;
      if (slope != TensorDesc(slope.dims(), DType::f32, Layout::channels_last)) {
        throw Refusal("oneDNN's slopes are f32, channels last");
      }
      int mask = 0;
      for (int axis = 0; axis < slope.rank(); ++axis) mask |= (slope.dims()[axis] != 1) << axis;
      chain.append_prelu(mask);
      add(argument | DNNL_ARG_WEIGHTS, slope);
    }
  }
  attributes.set_post_ops(chain);
}

void Call::add_quantization(int argument, const std::string& name, const TensorDesc& tensor,
                            const Quantization& quantization) {
  const auto add_values = [&](int kind, const char* field, AxisMask mask, DType type) {
    std::int64_t count = 1;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if ((mask & per_axis(axis)) != 0) count *= tensor.dims()[axis];
    }
    const auto constant = problem.constants.find(name + "_quantization." + field);
    add(kind | argument, TensorDesc({count}, type),
        constant == problem.constants.end() ? std::nullopt : std::optional(constant->second));
  };
  if (const auto mask = quantization.scale) {
    attributes.set_scales_mask(argument, static_cast<int>(*mask));
    add_values(DNNL_ARG_ATTR_SCALES, "scale", *mask, DType::f32);
  }
  if (const auto mask = quantization.zero_point) {
    attributes.set_zero_points_mask(argument, static_cast<int>(*mask));
    add_values(DNNL_ARG_ATTR_ZERO_POINTS, "zero_point", *mask, DType::s32);
  }
}

void Call::add(int argument, const TensorDesc& tensor, std::optional<double> constant,
               float scale) {
  const float unit = is_integer(tensor.dtype()) ? 16 : scale;
  std::uniform_real_distribution<float> magnitude(unit / 16, 3 * unit);
  std::bernoulli_distribution negative(tensor.dtype() == DType::u8 ? 0 : 0.5);
  std::vector<float> values(tensor.elements(), static_cast<float>(constant.value_or(0)));
  if (!constant) {
    for (float& value : values) value = (negative(random) ? -1.0F : 1.0F) * magnitude(random);
  }
  dnnl::memory from(translate(TensorDesc(tensor.dims(), DType::f32)), engine, values.data());
  dnnl::memory to = allocate(translate(tensor));
  dnnl::reorder(from, to).execute(stream, from, to);
  stream.wait();
  arguments[argument] = to;
}

void Call::pack(int argument) {
  dnnl::memory packed = allocate(description.query_md(dnnl::query::exec_arg_md, argument));
  dnnl::memory& plain = arguments[argument];
  dnnl::reorder(plain, packed).execute(stream, plain, packed);
  stream.wait();
  plain = packed;
}

dnnl::memory Call::allocate(const Desc& desc) {
  // Treadle's allocator, so that both libraries get the same kind of pages.
  return {desc, engine, buffers.emplace_back(Engine::cpu(), desc.get_size()).data()};
}

void Call::finish(const dnnl::primitive_desc_base& desc, int input, const TensorDesc& input_tensor,
                  int output, const TensorDesc& output_tensor) {
  description = desc;
  primitive = dnnl::primitive(desc.get());
  add(input, input_tensor);
  if (problem.in_place) {
    arguments[output] = arguments[input];
  } else {
    add(output, output_tensor);
  }
}

}  // namespace treadle::peer
