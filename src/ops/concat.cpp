#include "ops/concat.hpp"

#include <algorithm>

namespace treadle::detail {
namespace {

using Slot = Traits<Concat>;

void check_length(const char* list, std::size_t length, std::size_t wanted) {
  if (length != wanted) {
    invalid("concat: {} has {} entries; it must have {}", list, length, wanted);
  }
}

/// Checks the sources, and returns the shape that they make.
Dims joined_dims(const Concat& op) {
  const Rules rules{Slot::name};
  rules.tensor("srcs[0]", op.srcs[0]);
  Dims dims = op.srcs[0].dims();
  if (op.axis < 0 || op.axis >= dims.size()) {
    invalid("concat: axis is {}; it must be one of the sources' {} axes", op.axis, dims.size());
  }
  std::int64_t total = 0;
  for (std::size_t i = 0; i < op.srcs.size(); ++i) {
    const TensorDesc& src = op.srcs[i];
    rules.tensor("srcs[" + std::to_string(i) + "]", src);
    dims[op.axis] = src.dims()[op.axis];
    if (src.dims() != dims) {
      invalid("concat: srcs[{}] has the shape {}; but for axis {} it must have that of srcs[0], {}",
              i, shape_text(src.dims()), op.axis, shape_text(op.srcs[0].dims()));
    }
    if (dims[op.axis] > max_tensor_bytes - total) {
      fail(ErrorCode::limit_exceeded, "concat: the sources' sizes on axis {} add up to over 2^62",
           op.axis);
    }
    total += dims[op.axis];
  }
  dims[op.axis] = total;
  return dims;
}

}  // namespace

std::vector<void*> flatten(std::string_view, const ConcatFields<const Concat::Args>& fields,
                           const Arguments& arguments) {
  const Concat::Args& args = fields.args;
  std::size_t count = 0;
  while (arguments[Slot::src(static_cast<int>(count))].use != Use::none) ++count;
  check_length("srcs", args.srcs.size(), count);
  const bool quantized = !args.src_quantizations.empty();
  if (quantized) check_length("src_quantizations", args.src_quantizations.size(), count);

  std::vector<void*> slots;
  slots.reserve(arguments.size());
  const auto add = [&](const void* pointer) { slots.push_back(const_cast<void*>(pointer)); };
  const auto add_tensor = [&](const void* data, const QuantizationArgs& quantization) {
    add(data);
    add(quantization.scale);
    add(quantization.zero_point);
  };
  add_tensor(args.dst, args.dst_quantization);
  for (std::size_t i = 0; i < count; ++i) {
    add_tensor(args.srcs[i], quantized ? args.src_quantizations[i] : QuantizationArgs{});
  }
  add(nullptr);
  check_length("post_ops", args.post_ops.size(), arguments.size() - slots.size());
  std::ranges::for_each(args.post_ops, add);
  return slots;
}

void unflatten(Slots slots, const ConcatFields<Concat::Args>& fields) {
  const auto quantization_of = [&](int slot) {
    return QuantizationArgs{static_cast<const float*>(slots[slot + 1]),
                            static_cast<const std::int32_t*>(slots[slot + 2])};
  };
  Concat::Args& args = fields.args;
  args = {.dst = slots[Slot::dst], .dst_quantization = quantization_of(Slot::dst)};
  int count = 0;
  for (; slots[Slot::src(count)] != nullptr; ++count) {
    args.srcs.push_back(slots[Slot::src(count)]);
    args.src_quantizations.push_back(quantization_of(Slot::src(count)));
  }
  args.post_ops.assign(slots.begin() + Slot::src(count) + 1, slots.end());
}

Concat Traits<Concat>::complete(Concat op) {
  const Rules rules{name};
  if (op.srcs.empty()) invalid("concat: srcs is empty; it must have at least 1 tensor");
  if (op.srcs.size() > max_inputs) {
    fail(ErrorCode::limit_exceeded, "concat: {} inputs; the limit is {}", op.srcs.size(),
         max_inputs);
  }
  const Dims dims = joined_dims(op);
  if (!op.dst.given()) {
    op.dst = std::ranges::max_element(op.srcs, {}, &TensorDesc::elements)
                 ->dense(dims, op.srcs[0].dtype());
  }
  rules.tensor("dst", op.dst);
  rules.same_dims("dst", op.dst, "the joined sources", dims);
  rules.post_ops(op.post_ops, op.dst);
  if (op.src_quantizations.empty()) op.src_quantizations.resize(op.srcs.size());
  check_length("src_quantizations", op.src_quantizations.size(), op.srcs.size());
  for (std::size_t i = 0; i < op.srcs.size(); ++i) {
    rules.quantization("src_quantizations[" + std::to_string(i) + "]", op.src_quantizations[i],
                       dims.size());
  }
  rules.quantization("dst_quantization", op.dst_quantization, dims.size());
  return op;
}

Arguments Traits<Concat>::arguments(const Concat& op) {
  Arguments arguments{
      output("dst", op.dst), scale_argument("dst_quantization.scale", op.dst_quantization, op.dst),
      zero_point_argument("dst_quantization.zero_point", op.dst_quantization, op.dst)};
  arguments.reserve(post_ops(op) + op.post_ops.size());
  for (int i = 0; i < std::ssize(op.srcs); ++i) {
    const Quantization& quantization = op.src_quantizations[i];
    for (const Argument& argument :
         {Argument{"srcs", op.srcs[i], Use::input},
          scale_argument("src_quantizations.scale", quantization, op.srcs[i]),
          zero_point_argument("src_quantizations.zero_point", quantization, op.srcs[i])}) {
      arguments.emplace_back(argument).index = i;
    }
  }
  arguments.emplace_back();
  return with_post_ops(std::move(arguments), op.post_ops);
}

ConcatProblem Traits<Concat>::problem(const Concat& op, const Arguments& arguments) {
  ConcatProblem problem{.tensors = arguments, .dst = dst, .axis = op.axis};
  std::int64_t start = 0;
  for (int i = 0; i < std::ssize(op.srcs); ++i) {
    if (op.srcs[i].elements() == 0) continue;
    ChainBuilder builder(arguments);
    builder.add({.action = Action::load}, src(i));
    builder.dequantize(src(i) + 1);
    problem.inputs.push_back({std::move(builder.chain), start});
    start += op.srcs[i].dims()[op.axis];
  }
  ChainBuilder builder(arguments);
  builder.post_ops(op.post_ops, post_ops(op), dst);
  builder.quantize(dst_scale);
  problem.epilogue = std::move(builder.chain);
  return problem;
}

std::string Traits<Concat>::line(const Concat& op, Slots) {
  std::string types;
  std::string tags;
  std::string shapes;
  for (const TensorDesc& desc : op.srcs) {
    types += text(":{}", treadle::name(desc.dtype()));
    tags += ":" + tag_text(desc);
    shapes += ":" + shape_text(desc.dims());
  }
  const auto masks = [&](std::string_view option, auto member) {
    std::string list;
    for (std::size_t i = 0; i < op.srcs.size(); ++i) {
      if (const auto mask = op.src_quantizations[i].*member) list += text("+msrc{}:{}", i, *mask);
    }
    if (const auto mask = op.dst_quantization.*member) list += text("+dst:{}", *mask);
    return list.empty() ? list : text(" --{}={}", option, list.substr(1));
  };
  return text("--concat --sdt={} --stag={}{} --axis={}{}{}{} {}", types.substr(1), tags.substr(1),
              types_and_tags("ddt", "dtag", {&op.dst}), op.axis, post_ops_text(op.post_ops),
              masks("attr-scales", &Quantization::scale),
              masks("attr-zero-points", &Quantization::zero_point), shapes.substr(1));
}

}  // namespace treadle::detail
