#include "ops/matmul.hpp"

#include <algorithm>

namespace treadle::detail {
namespace {

using Slot = ContractionSlots;

void check_factor(std::string_view name, const TensorDesc& desc) {
  Rules{"matmul"}.given(name, desc);
  if (desc.dtype() == DType::s32 || desc.dtype() == DType::f64) {
    invalid("matmul: {} is of type {}; it must be f32, bf16, f16, s8, u8, e4m3 or e5m2", name,
            treadle::name(desc.dtype()));
  }
  if (desc.rank() < 2) {
    invalid("matmul: {} has the shape {}; it must have at least 2 axes", name,
            shape_text(desc.dims()));
  }
}

Dims product_shape(const Dims& src, const Dims& weights) {
  const int m = src.size() - 2;
  Dims dims = src;
  bool agree = weights.size() == src.size() && weights[m] == src[m + 1];
  for (int axis = 0; agree && axis < m; ++axis) {
    if (src[axis] == 1) dims[axis] = weights[axis];
    agree = weights[axis] == dims[axis] || weights[axis] == 1;
  }
  if (!agree) {
    invalid(
        "matmul: weights has the shape {}; it must have as many axes as src, {}, as many rows as "
        "that has columns, and batches that broadcast",
        to_string(weights), to_string(src));
  }
  dims[m + 1] = weights[m + 1];
  return dims;
}

bool has_rows(const Arguments& planned, int slot) {
  const int m = planned[Slot::dst].desc.rank() - 2;
  const bool of_weights =
      slot == Slot::weights || slot == Slot::weights_scale || slot == Slot::weights_zero_point;
  return !of_weights && planned[slot].use != Use::none && planned[slot].desc.dims()[m] > 1;
}

TensorDesc cut(const TensorDesc& desc, std::int64_t rows) {
  Dims dims = desc.dims();
  dims[desc.rank() - 2] = rows;
  return TensorDesc::strided(dims, desc.dtype(), desc.strides(), desc.blocks());
}

void check_runtime_rows(const Matmul& op) {
  if (const std::int64_t rows = Traits<Matmul>::rows_of(op); rows < 2) {
    invalid("matmul: src has {} rows; with runtime_rows it must have a typical number, at least 2",
            rows);
  }
  const Arguments arguments = forward_arguments(op);
  for (int slot = 0; slot < std::ssize(arguments); ++slot) {
    const TensorDesc& desc = arguments[slot].desc;
    if (has_rows(arguments, slot) &&
        std::ranges::count(desc.blocks(), desc.rank() - 2, &Block::axis) > 0) {
      invalid("matmul: {} has the layout {}; with runtime_rows its rows must not be blocked",
              arguments[slot].label(), desc.tag());
    }
  }
}

}  // namespace

Matmul Traits<Matmul>::complete(Matmul op) {
  const Rules rules{name};
  check_factor("src", op.src);
  check_factor("weights", op.weights);
  const Dims dims = product_shape(op.src.dims(), op.weights.dims());
  if (!op.dst.given()) op.dst = TensorDesc(dims, result_type(op.src.dtype()));
  if (op.dst.dtype() != DType::e4m3 && op.dst.dtype() != DType::e5m2) rules.tensor("dst", op.dst);
  rules.same_dims("dst", op.dst, "the product", dims);
  if (op.bias.rank() == 1) op.bias = along_axis(op.bias, dims.size() - 1, dims.size());
  if (op.bias.given()) rules.broadcasts("bias", op.bias, dims);
  for (TensorDesc* desc : {&op.src, &op.bias, &op.dst}) {
    if (desc->is_any()) *desc = TensorDesc(desc->dims(), desc->dtype());
  }
  check_attributes(rules, op);
  if (op.runtime_rows) check_runtime_rows(op);
  return op;
}

void Traits<Matmul>::choose_weights(Matmul& op, const Device& device) {
  if (!op.weights.is_any()) return;
  const ContractionProblem plain = problem(op, arguments(op));
  op.weights = plain.packed_weights(device.packing(plain), op.weights.dtype());
}

ContractionProblem Traits<Matmul>::problem(const Matmul& op, const Arguments& arguments) {
  const int m = op.dst.rank() - 2;
  ContractionProblem problem{.tensors = arguments, .math = op.math};
  const auto waits = [&](int scale, int summed_axis) {
    return arguments[scale].use == Use::none || arguments[scale].desc.dims()[summed_axis] == 1;
  };
  set_forward(problem, op.post_ops, waits(src_scale, m + 1), waits(weights_scale, m));
  return problem;
}

std::string Traits<Matmul>::line(const Matmul& op, Slots) {
  AxisMask bias_mask = 0;
  for (int axis = 0; axis < op.bias.rank(); ++axis) {
    if (op.bias.dims()[axis] != 1) bias_mask |= per_axis(axis);
  }
  return text(
      "--matmul{}{}{} {}:{}", options_text(op),
      op.bias.given() ? text(" --bia_mask={}", bias_mask) : "",
      op.runtime_rows ? text(" --runtime_dims_masks={}:0", per_axis(op.src.rank() - 2)) : "",
      to_string(op.src.dims()), to_string(op.weights.dims()));
}

std::int64_t Traits<Matmul>::rows_of(const Matmul& op, const Matmul::Args& args) {
  if (!args.rows) {
    if (op.runtime_rows) invalid("matmul: rows is missing; with runtime_rows it must be given");
    return rows_of(op);
  }
  if (!op.runtime_rows) {
    invalid("matmul: rows is {}; it must be left out, since the plan has no runtime_rows",
            *args.rows);
  }
  if (*args.rows < 0) invalid("matmul: rows is {}; it must be at least 0", *args.rows);
  return *args.rows;
}

Matmul Traits<Matmul>::with_rows(Matmul op, std::int64_t rows) {
  const int m = op.src.rank() - 2;
  const auto resize = [&](TensorDesc& desc) {
    if (!desc.given() || desc.dims()[m] == 1) return;
    Dims dims = desc.dims();
    dims[m] = rows;
    const bool is_dense = desc.same_layout(desc.dense(desc.dtype()));
    desc = is_dense ? desc.dense(dims, desc.dtype()) : cut(desc, rows);
  };
  for (TensorDesc* desc : {&op.src, &op.bias, &op.dst}) resize(*desc);
  for (PostOp& post_op : op.post_ops) {
    if (auto* binary = std::get_if<BinaryPostOp>(&post_op)) resize(binary->operand);
    if (auto* prelu = std::get_if<PReluPostOp>(&post_op)) resize(prelu->slope);
  }
  return op;
}

void Traits<Matmul>::cut_rows(const Arguments& planned, std::int64_t rows, Arguments& arguments) {
  for (int slot = 0; slot < std::ssize(arguments); ++slot) {
    if (has_rows(planned, slot)) arguments[slot].desc = cut(arguments[slot].desc, rows);
  }
}

std::vector<void*> Traits<Matmul>::skip_rows(const Arguments& planned, const Arguments& arguments,
                                             Slots slots, std::int64_t first) {
  std::vector<void*> moved(slots.begin(), slots.end());
  for (int slot = 0; slot < std::ssize(arguments); ++slot) {
    const TensorDesc& desc = arguments[slot].desc;
    if (!has_rows(planned, slot) || desc.elements() == 0) continue;
    moved[slot] = static_cast<std::byte*>(moved[slot]) +
                  first * desc.strides()[desc.rank() - 2] * size_of(desc.dtype());
  }
  return moved;
}

}  // namespace treadle::detail
