#include "ops/common.hpp"

#include <cmath>

namespace treadle::detail {
namespace {

/// The tensor that a post-op reads from its own pointer, if any.
const TensorDesc* operand_of(const PostOp& post_op) {
  if (const auto* binary = std::get_if<BinaryPostOp>(&post_op)) return &binary->operand;
  if (const auto* prelu = std::get_if<PReluPostOp>(&post_op)) return &prelu->slope;
  return nullptr;
}

Argument masked(const char* name, std::optional<AxisMask> mask, const Dims& dims, DType type) {
  if (!mask) return {name};
  return {name, TensorDesc(along(dims, *mask), type), Use::input};
}

AxisMask mask_of(const TensorDesc& desc) {
  AxisMask mask = 0;
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (desc.dims()[axis] != 1) mask |= per_axis(axis);
  }
  return mask;
}

}  // namespace

void Rules::given(std::string_view name, const TensorDesc& desc) const {
  if (!desc.given()) invalid("{}: {} is missing; it must be given", primitive, name);
}

void Rules::tensor(std::string_view name, const TensorDesc& desc) const {
  given(name, desc);
  if (desc.dtype() > DType::u8) {
    invalid("{}: {} is of type {}; it must be f32, bf16, f16, s32, s8 or u8", primitive, name,
            treadle::name(desc.dtype()));
  }
}

void Rules::floating(std::string_view name, DType type) const {
  if (type > DType::f16) {
    invalid("{}: {} is of type {}; it must be f32, bf16 or f16", primitive, name,
            treadle::name(type));
  }
}

void Rules::not_negative(std::string_view name, float value) const {
  if (!(value >= 0) || std::isinf(value)) {
    invalid("{}: {} is {}; it must be finite and at least 0", primitive, name, value);
  }
}

void Rules::same_dims(std::string_view name, const TensorDesc& desc, std::string_view other,
                      const Dims& dims) const {
  if (desc.dims() != dims) {
    invalid("{}: {} has the shape {}; it must have that of {}, {}", primitive, name,
            shape_text(desc.dims()), other, shape_text(dims));
  }
}

void Rules::broadcasts(std::string_view name, const TensorDesc& desc, const Dims& dims) const {
  tensor(name, desc);
  const auto fits = [](std::int64_t size, std::int64_t full) { return size == full || size == 1; };
  if (!std::equal(desc.dims().begin(), desc.dims().end(), dims.begin(), dims.end(), fits)) {
    invalid("{}: {} has the shape {}; it must have the axes of {}, each at that size or 1",
            primitive, name, shape_text(desc.dims()), shape_text(dims));
  }
}

void Rules::function(std::string_view name, const Activation& function) const {
  if (function.alg > EltwiseAlg::tanh) {
    invalid("{}: {}.alg is {}; it must be an EltwiseAlg", primitive, name,
            static_cast<int>(function.alg));
  }
  const bool clips = function.alg == EltwiseAlg::clip || function.alg == EltwiseAlg::clip_v2;
  if (clips ? !(function.alpha <= function.beta)
            : !std::isfinite(function.alpha) || !std::isfinite(function.beta)) {
    invalid("{}: {} has alpha {} and beta {}; {}", primitive, name, function.alpha, function.beta,
            clips ? "alpha must be at most beta" : "they must be finite");
  }
}

void Rules::post_ops(const PostOps& post_ops, const TensorDesc& dst) const {
  if (post_ops.size() > max_post_ops) {
    fail(ErrorCode::limit_exceeded, "{}: {} post-ops; the limit is {}", primitive, post_ops.size(),
         max_post_ops);
  }
  for (std::size_t i = 0; i < post_ops.size(); ++i) {
    const std::string name = "post_ops[" + std::to_string(i) + "]";
    if (const TensorDesc* operand = operand_of(post_ops[i])) broadcasts(name, *operand, dst.dims());
    if (const auto* activation = std::get_if<Activation>(&post_ops[i])) function(name, *activation);
    const auto* binary = std::get_if<BinaryPostOp>(&post_ops[i]);
    if (binary != nullptr && binary->alg >= BinaryAlg::select) {
      invalid("{}: {}.alg is {}; it must take two inputs", primitive, name,
              treadle::name(binary->alg));
    }
    const auto* sum = std::get_if<SumPostOp>(&post_ops[i]);
    if (sum != nullptr && sum->dtype &&
        (*sum->dtype > DType::f64 || size_of(*sum->dtype) != size_of(dst.dtype()))) {
      invalid("{}: {}.dtype is {}; it must have the size of dst's {}", primitive, name,
              treadle::name(*sum->dtype), treadle::name(dst.dtype()));
    }
  }
}

void Rules::quantization(std::string_view name, const Quantization& quantization, int rank) const {
  for (const auto& mask : {quantization.scale, quantization.zero_point}) {
    if (mask && *mask >> rank != 0) {
      invalid("{}: {} has the mask {}; it must name only the tensor's {} axes", primitive, name,
              *mask, rank);
    }
  }
}

Dims along(Dims dims, AxisMask axes) {
  for (int axis = 0; axis < dims.size(); ++axis) {
    if ((axes & per_axis(axis)) == 0) dims[axis] = 1;
  }
  return dims;
}

AxisMask broadcast_axes(const Dims& part, const Dims& whole) {
  AxisMask axes = 0;
  for (int axis = 0; axis < whole.size(); ++axis) {
    if (part[axis] != whole[axis]) axes |= per_axis(axis);
  }
  return axes;
}

void default_to(TensorDesc& desc, const TensorDesc& model) {
  if (!desc.given()) desc = model.dense(model.dtype());
}

Argument input(const char* name, const TensorDesc& desc) {
  return {name, desc, desc.given() ? Use::input : Use::none, true};
}

Argument output(const char* name, const TensorDesc& desc) {
  return {name, desc, Use::output, true};
}

Argument scale_argument(const char* name, const Quantization& q, const TensorDesc& quantized) {
  return masked(name, q.scale, quantized.dims(), DType::f32);
}

Argument zero_point_argument(const char* name, const Quantization& q, const TensorDesc& quantized) {
  return masked(name, q.zero_point, quantized.dims(), DType::s32);
}

Arguments with_post_ops(Arguments arguments, const PostOps& post_ops) {
  int index = 0;
  for (const PostOp& post_op : post_ops) {
    if (const TensorDesc* operand = operand_of(post_op)) {
      arguments.push_back({"post_ops", *operand, Use::input, true, index++});
    }
  }
  return arguments;
}

void ChainBuilder::add(const Formula& formula, int slot) {
  chain.push_back({formula, {.slot = slot}});
  if (slot >= 0) chain.back().operand.type = arguments_[slot].desc.dtype();
}

void ChainBuilder::eltwise(const Activation& function) {
  // The common powers are exact, and far cheaper, as products.
  if (function.alg == EltwiseAlg::pow) {
    if (function.beta == 1) return eltwise(linear(function.alpha, -0.0F));
    if (function.beta == 2 && function.alpha == 1) return eltwise({EltwiseAlg::square});
  }
  add({.action = Action::eltwise,
       .eltwise = function.alg,
       .alpha = function.alpha,
       .beta = function.beta});
}

void ChainBuilder::add_if_used(BinaryAlg alg, int slot) {
  if (arguments_[slot].use == Use::none) return;
  add({.action = Action::binary, .binary = alg}, slot);
  exact = false;
}

void ChainBuilder::dequantize(int scale) {
  add_if_used(BinaryAlg::sub, scale + 1);
  add_if_used(BinaryAlg::mul, scale);
}

void ChainBuilder::quantize(int scale) {
  add_if_used(BinaryAlg::div, scale);
  add_if_used(BinaryAlg::add, scale + 1);
}

void ChainBuilder::post_ops(const PostOps& post_ops, int first_operand, int dst) {
  for (const PostOp& post_op : post_ops) {
    exact = false;
    if (const auto* function = std::get_if<Activation>(&post_op)) {
      eltwise(*function);
    } else if (const auto* binary = std::get_if<BinaryPostOp>(&post_op)) {
      add({.action = Action::binary, .binary = binary->alg}, first_operand++);
    } else if (const auto* sum = std::get_if<SumPostOp>(&post_op)) {
      add({.action = Action::accumulate,
           .alpha = sum->scale,
           .beta = static_cast<float>(sum->zero_point)},
          dst);
      if (sum->dtype) chain.back().operand.type = *sum->dtype;
    } else {
      add({.action = Action::prelu}, first_operand++);
    }
  }
}

std::string types_and_tags(std::string_view types, std::string_view tags,
                           std::initializer_list<const TensorDesc*> tensors) {
  std::string type_list;
  std::string tag_list;
  for (const TensorDesc* desc : tensors) {
    if (!desc->given()) continue;
    type_list += text(":{}", name(desc->dtype()));
    tag_list += text(":{}", tag_text(*desc));
  }
  return text(" --{}={} --{}={}", types, type_list.substr(1), tags, tag_list.substr(1));
}

std::string tag_text(const TensorDesc& desc) { return desc.rank() == 0 ? "abx" : desc.tag(); }

std::string shape_text(const Dims& dims) { return dims.size() == 0 ? "scalar" : to_string(dims); }

std::string post_ops_text(const PostOps& post_ops) {
  std::string list;
  for (const PostOp& post_op : post_ops) {
    const TensorDesc* operand = operand_of(post_op);
    if (const auto* function = std::get_if<Activation>(&post_op)) {
      list += text("+{}:{}:{}", name(function->alg), function->alpha, function->beta);
    } else if (const auto* binary = std::get_if<BinaryPostOp>(&post_op)) {
      list += text("+{}:{}:{}:{}", name(binary->alg), name(operand->dtype()), mask_of(*operand),
                   tag_text(*operand));
    } else if (const auto* sum = std::get_if<SumPostOp>(&post_op)) {
      list += text("+sum:{}:{}", sum->scale, sum->zero_point);
      if (sum->dtype) list += text(":{}", name(*sum->dtype));
    } else {
      list +=
          text("+prelu:{}:{}:{}", mask_of(*operand), name(operand->dtype()), tag_text(*operand));
    }
  }
  return list.empty() ? list : " --attr-post-ops=" + list.substr(1);
}

std::string quantization_text(
    std::initializer_list<std::pair<std::string_view, Quantization>> tensors) {
  const auto option = [&](std::string_view option_name, auto member) {
    std::string list;
    for (const auto& [name, quantization] : tensors) {
      if (const auto& mask = quantization.*member) {
        list += *mask == per_tensor ? text("+{}:common", name) : text("+{}:{}", name, *mask);
      }
    }
    return list.empty() ? list : text(" --{}={}", option_name, list.substr(1));
  };
  return option("attr-scales", &Quantization::scale) +
         option("attr-zero-points", &Quantization::zero_point);
}

std::string in_place_text(const void* src, const void* dst) {
  return src == dst && src != nullptr ? " --inplace=true" : "";
}

}  // namespace treadle::detail
