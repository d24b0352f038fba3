#pragma once

// What the kernels of reorders share.

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "gpu/kernels/addressing.hpp"
#include "gpu/kernels/passes.hpp"

namespace treadle::detail::gpu {

/// (x - src_zero_point) * src_scale / dst_scale + dst_zero_point, of which any may be null.
struct Requantization {
  const std::int32_t* src_zero_point;
  const float* src_scale;
  const float* dst_scale;
  const std::int32_t* dst_zero_point;
  bool any;

  template <int N>
  TREADLE_DEVICE void apply(Lanes<float, N>& x) const {
    if (!any) return;
    const auto with = [&](const auto* operand, const auto& combine) {
      if (operand == nullptr) return;
      const auto value = static_cast<float>(*operand);
      unrolled<N>([&](int i) { x[i] = combine(x[i], value); });
    };
    with(src_zero_point, [](float a, float b) { return a - b; });
    with(src_scale, [](float a, float b) { return a * b; });
    with(dst_scale, [](float a, float b) { return a / b; });
    with(dst_zero_point, [](float a, float b) { return a + b; });
  }
};

struct ReorderArguments {
  const std::byte* src;
  std::byte* dst;
  DType src_type;
  DType dst_type;
  Conversion conversion;
  Requantization requantization;
};

/// A pass that is a load and a `Requantization`.
struct ReorderPass {
  Access src;
  Access dst;
  Conversion conversion;
  std::array<int, 4> scalars{-1, -1, -1, -1};  // Slots, in the order of `Requantization`.

  /// False if the pass does more.
  bool take(const Program& pass) {
    src = pass.steps[0].operand;
    dst = pass.dst;
    conversion = pass.conversion;
    constexpr std::array order{
        std::pair{BinaryAlg::sub, DType::s32}, std::pair{BinaryAlg::mul, DType::f32},
        std::pair{BinaryAlg::div, DType::f32}, std::pair{BinaryAlg::add, DType::s32}};
    std::size_t next = 1;
    for (std::size_t i = 0; i < order.size() && next < pass.steps.size(); ++i) {
      const Step& step = pass.steps[next];
      if (step.action == Action::binary && std::pair{step.binary, step.operand.type} == order[i] &&
          step.operand.rank == 1 && step.operand.offset == 0 &&
          pass.axes_of(step.operand)[0].stride == 0) {
        scalars[i] = step.operand.slot;
        ++next;
      }
    }
    return next == pass.steps.size() && pass.steps[0].alpha == 1 && pass.steps[0].has_operand();
  }

  ReorderArguments bind(const Call& call) const {
    const auto at = [&](int i) { return scalars[i] < 0 ? nullptr : call.slots[scalars[i]]; };
    return {
        call.locate(src),
        call.locate(dst),
        src.type,
        dst.type,
        conversion,
        {static_cast<std::int32_t*>(at(0)), static_cast<float*>(at(1)), static_cast<float*>(at(2)),
         static_cast<std::int32_t*>(at(3)), std::ranges::max(scalars) >= 0}};
  }

  template <class Visit>
  void with_sizes(const Visit& visit) const {
    with_size(src.type, [&](auto from) { with_size(dst.type, [&](auto to) { visit(from, to); }); });
  }
};

inline constexpr const char* not_a_reorder = "it is more than a copy with one scale and zero point";

/// Takes the innermost `size` flat indices off `axes`, as axes of their own. Nothing if they end
/// in the middle of an axis that they don't divide.
inline std::optional<std::vector<Axis>> take_inner(std::vector<Axis>& axes, std::int64_t size) {
  std::vector<Axis> inner;
  while (size > 1) {
    Axis& first = axes.front();
    const std::int64_t part = std::min(size, first.size);
    if (size % part != 0 || first.size % part != 0) return {};
    inner.push_back({part, first.stride});
    size /= part;
    first = {first.size / part, first.stride * part};
    if (first.size == 1) axes.erase(axes.begin());
  }
  return inner;
}

inline constexpr int max_transposed_rank = 6;

/// A tensor as planes of rows by columns.
struct Planes {
  std::int64_t row_stride;
  std::vector<Axis> axes;
};

inline std::optional<Planes> planes_of(std::span<const Axis> all, const Transposition& turn) {
  std::vector<Axis> outer(all.begin(), all.end());
  const auto columns = take_inner(outer, turn.columns);
  if (!columns || columns->size() != 1) return {};
  auto axes = take_inner(outer, turn.middle);
  if (!axes) return {};
  const auto rows = take_inner(outer, turn.rows);
  if (!rows || rows->size() != 1) return {};
  axes->insert(axes->end(), outer.begin(), outer.end());
  if (axes->empty()) axes->push_back({1, 0});
  if (axes->size() > max_transposed_rank) return {};
  return Planes{rows->front().stride, *axes};
}

}  // namespace treadle::detail::gpu
