#pragma once

// A group normalization whose groups are dense rows, as the kernels of a `LineProblem` see it.

#include <algorithm>
#include <initializer_list>

#include "core/norm_problem.hpp"
#include "gpu/kernels/line_access.hpp"

namespace treadle::detail::gpu {

struct GroupRows {
  GroupRows(const NormShape& shape, const NormSlots& slots, DType type,
            std::initializer_list<NormView> views) {
    const auto is_dense = [&](const NormView& view) {
      return (shape.positions == 1 || (!view.channels_last && view.pitch == shape.positions)) &&
             (shape.samples == 1 || view.sample_stride == shape.channels * shape.positions);
    };
    constexpr std::int64_t long_channel = 128;
    constexpr std::int64_t longest = 1 << 20;
    const int lanes = vector_bytes / size_of(type);
    const std::int64_t length = shape.group_channels() * shape.positions;
    if (slots.supplied_statistics) {
      obstacle = "the statistics are supplied";
    } else if (!std::ranges::all_of(views, is_dense)) {
      obstacle = "the groups are not dense rows";
    } else if (shape.positions % lanes == 0 && shape.positions > long_channel) {
      obstacle = "long channels of whole vectors are faster in tiles";
    } else if (length < lanes || length > longest) {
      obstacle = "a group is shorter than a vector, or very long";
    }
    if (obstacle != nullptr) return;
    layout.outer = layout.middle = shape.samples * shape.groups;
    layout.length = length;
    layout.views.fill({length, 1});
    formula = {.count = static_cast<float>(length),
               .share = 1 / static_cast<float>(length),
               .epsilon = slots.epsilon};
    groups = {shape.groups, shape.positions, static_cast<int>(shape.group_channels())};
  }

  const char* obstacle = nullptr;
  LineLayout layout;
  LineFormula formula;
  LineGroups groups;
};

}  // namespace treadle::detail::gpu
