#pragma once

// From a `LineProblem`'s slots to its kernels' arguments.

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>

#include "gpu/kernels/line_access.hpp"

namespace treadle::detail::gpu {

struct SideSlot {
  SideSlot() = default;
  SideSlot(const LineProblem& problem, int slot)
      : slot(slot), type(slot < 0 ? DType::f32 : problem.desc(slot).dtype()) {}

  SideTensor bound(const Call& call) const {
    return {slot < 0 ? nullptr : call.get<std::byte>(slot), type};
  }

  int slot = -1;
  DType type = DType::f32;
};

/// What a routine keeps of a problem's tensors.
struct LineBinding {
  LineBinding(const LineProblem& problem, const LineLayout& layout)
      : shape(layout), views(layout.views), digits(layout) {
    for (int i = 0; i < LineSlots::roles; ++i) whole[i] = {problem, problem.whole[i]};
    for (int i = 0; i < 4; ++i) inputs[i] = {problem, problem.target_inputs[i]};
    for (int i = 0; i < 2; ++i) {
      outputs[i] = {problem, problem.target_outputs[i]};
      by_position[i] = {problem, problem.position_inputs[i]};
    }
  }

  template <class Test>
  bool all_whole(const Test& test) const {
    for (int i = 0; i < LineSlots::roles; ++i) {
      if (whole[i].slot >= 0 && !test(i)) return false;
    }
    return true;
  }

  /// Whether the contiguous axis is whole vectors in all tensors, if they start at one.
  bool is_in_vectors(int lanes) const {
    constexpr std::int64_t longest_step = (std::int64_t{1} << 29) / usual_threads;

    return (shape.inner > 1 ? shape.inner : shape.length) % lanes == 0 && all_whole([&](int i) {
             return views[i].outer_stride % lanes == 0 &&
                    (shape.inner == 1 ||
                     (views[i].step % lanes == 0 && std::abs(views[i].step) < longest_step));
           });
  }

  bool has_two_sizes() const {
    return !all_whole(
        [&](int i) { return size_of(whole[i].type) == size_of(whole[LineSlots::x].type); });
  }

  bool is_quantized() const {
    return chain || !all_whole([&](int i) { return !is_integer(whole[i].type); });
  }

  /// The types of `LineForm::rows`, if it takes the problem.
  std::optional<Types> row_types() const {
    const int size = size_of(whole[LineSlots::x].type);
    const auto alike = [&](int i) {
      return !is_integer(whole[i].type) && size_of(whole[i].type) == size;
    };
    if (shape.inner > 1 || !all_whole(alike) || !is_in_vectors(vector_bytes / size)) return {};
    return size == 4 ? Types::f32 : Types::halves;
  }

  bool is_aligned(const Call& call) const {
    const auto aligned = [&](SideSlot tensor, int bytes) {
      return reinterpret_cast<std::uintptr_t>(tensor.bound(call).data) % bytes == 0;
    };
    const bool in_rows = shape.inner == 1;
    return all_whole([&](int i) {
             return aligned(whole[i],
                            in_rows ? vector_bytes : column_lanes * size_of(whole[i].type));
           }) &&
           (!in_rows ||
            (aligned(by_position[0], vector_bytes) && aligned(by_position[1], vector_bytes)));
  }

  LineArguments bound(const Call& call) const {
    LineArguments a{};
    for (int i = 0; i < LineSlots::roles; ++i) {
      const int size = size_of(whole[i].type);
      a.whole[i] = {whole[i].bound(call).data, views[i].outer_stride * size, views[i].step * size,
                    whole[i].type};
    }
    a.targets.digits = digits;
    for (int i = 0; i < 4; ++i) a.targets.inputs[i] = inputs[i].bound(call);
    for (int i = 0; i < 2; ++i) {
      a.targets.outputs[i] = outputs[i].bound(call);
      a.by_position[i] = by_position[i].bound(call);
    }
    a.position_period = position_period;
    a.adds_after = adds_after;
    a.activation = activation;
    const auto locate = [&](const std::optional<Access>& scale) {
      return scale ? reinterpret_cast<const float*>(call.locate(*scale)) : nullptr;
    };
    a.scales = {locate(src_scale), locate(dst_scale)};
    return a;
  }

  LineShape shape;
  std::array<LineView, LineSlots::roles> views;
  TargetDigits digits;
  SideSlot whole[LineSlots::roles];
  SideSlot inputs[4];
  SideSlot outputs[2];
  SideSlot by_position[2];
  Divisor<std::int64_t> position_period = 1;
  LineGroups groups;
  bool adds_after = false;
  CommonActivation activation;
  /// The epilogue, if it is more than those two.
  std::shared_ptr<const Program> chain;
  /// Whether it is no more than `ResultScales`.
  bool only_scales = false;
  std::optional<Access> src_scale;
  std::optional<Access> dst_scale;
};

/// Puts the chain into the binding, as an addition and an activation if `Common` and it is no more.
template <bool Common>
void bind_epilogue(const LineProblem& problem, const LineLayout& layout, LineBinding& binding) {
  if (problem.chain.empty() && !is_integer(binding.whole[LineSlots::dst].type)) return;
  Program program = problem.storing(layout, LineSlots::dst);
  std::span<const Step> rest = program.steps;
  const bool adds =
      !rest.empty() && rest[0].action == Action::binary && rest[0].binary == BinaryAlg::add &&
      problem.whole[LineSlots::extra] < 0 && !is_integer(rest[0].operand.type) &&
      std::ranges::equal(program.axes_of(rest[0].operand), program.axes_of(program.dst));
  CommonActivation activation;
  if (!Common || is_integer(program.dst.type) || !activation.take(rest.subspan(adds ? 1 : 0))) {
    const auto take_scale = [&](BinaryAlg alg, std::optional<Access>& scale) {
      if (rest.empty() || rest[0].action != Action::binary || rest[0].binary != alg ||
          rest[0].operand.type != DType::f32 ||
          problem.desc(rest[0].operand.slot).elements() != 1) {
        return;
      }
      scale = rest[0].operand;
      rest = rest.subspan(1);
    };
    take_scale(BinaryAlg::mul, binding.src_scale);
    if (size_of(program.dst.type) == 1) take_scale(BinaryAlg::div, binding.dst_scale);
    binding.only_scales = rest.empty();
    binding.chain = std::make_shared<Program>(std::move(program));
    return;
  }
  binding.activation = activation;
  binding.adds_after = adds;
  if (!adds) return;
  binding.whole[LineSlots::extra] = {problem, rest[0].operand.slot};
  binding.views[LineSlots::extra] = binding.views[LineSlots::dst];
}

}  // namespace treadle::detail::gpu
