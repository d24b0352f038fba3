#include "core/line_problem.hpp"

#include <algorithm>
#include <cstdlib>

namespace treadle::detail {
namespace {

std::vector<Loop> loops_of(const TensorDesc& desc) {
  std::vector<Loop> loops;
  for (int axis = desc.rank() - 1; axis >= 0; --axis) {
    if (desc.dims()[axis] != 1) loops.push_back({axis, 1, desc.dims()[axis]});
  }
  std::ranges::sort(loops, {}, [&](const Loop& loop) {
    return std::pair(std::abs(desc.strides()[loop.axis]), -loop.axis);
  });
  return loops;
}

std::int64_t size_of(std::span<const Loop> loops) {
  std::int64_t size = 1;
  for (const Loop& loop : loops) size *= loop.size;
  return size;
}

/// Whether the loops are one, with the stride of the first.
bool merges(const TensorDesc& desc, std::span<const Loop> loops) {
  for (std::size_t i = 1; i < loops.size(); ++i) {
    const Loop& inside = loops[i - 1];
    if (desc.strides()[loops[i].axis] != desc.strides()[inside.axis] * inside.size) return false;
  }
  return true;
}

/// Neighbouring reduced loops, from `first` to before `end`.
struct Run {
  std::size_t first;
  std::size_t end;
};

/// Lines run along the longest run that there is, which leaves the fewest to merge.
Run choose_run(const LineProblem& problem, std::span<const Loop> loops) {
  constexpr std::int64_t long_enough = 256;
  const auto is_reduced = [&](std::size_t i) {
    return i < loops.size() && (problem.reduced & per_axis(loops[i].axis)) != 0;
  };
  const auto joins = [&](std::size_t i) {
    return std::ranges::all_of(problem.whole, [&](int slot) {
      return slot < 0 || merges(problem.desc(slot), loops.subspan(i - 1, 2));
    });
  };
  // With nothing to reduce, the contiguous part is the columns.
  Run best{std::min<std::size_t>(1, loops.size()), 0};
  while (best.first < loops.size() && joins(best.first)) ++best.first;
  best.end = best.first;
  std::int64_t longest = 1;
  for (std::size_t first = 0; first < loops.size() && longest < long_enough; ++first) {
    if (!is_reduced(first)) continue;
    std::size_t end = first + 1;
    while (is_reduced(end) && joins(end)) ++end;
    const std::int64_t length = size_of(loops.subspan(first, end - first));
    if (length > longest) best = {first, end};
    longest = std::max(longest, length);
    first = end - 1;
  }
  return best;
}

/// Sets the digits of a line's number; false if it has more than three.
bool find_targets(AxisMask reduced, Run run, LineLayout& layout) {
  std::vector<std::int64_t> digits{1};  // Reduced and kept in turn.
  for (std::size_t i = 0; i < layout.loops.size(); ++i) {
    if (i >= run.first && i < run.end) continue;
    const bool is_reduced = (reduced & per_axis(layout.loops[i].axis)) != 0;
    if (is_reduced != (digits.size() % 2 == 1)) digits.push_back(1);
    digits.back() *= layout.loops[i].size;
  }
  layout.middle_is_target = digits.size() <= 3;
  if (!layout.middle_is_target && (digits.size() > 4 || digits[0] > 1)) return false;
  digits.resize(4, 1);
  layout.low = digits[layout.middle_is_target ? 0 : 1];
  layout.middle = digits[layout.middle_is_target ? 1 : 2];
  return true;
}

TensorDesc dense_along(const Dims& dims, DType type, std::span<const Loop> loops) {
  Dims strides = dims;
  std::int64_t stride = 1;
  for (const Loop& loop : loops) {
    strides[loop.axis] = stride;
    stride *= dims[loop.axis];
  }
  return TensorDesc::strided(dims, type, strides);
}

bool is_dense_along(const TensorDesc& desc, std::span<const Loop> loops) {
  std::int64_t stride = 1;
  for (const Loop& loop : loops) {
    if (desc.dims()[loop.axis] > 1 && desc.strides()[loop.axis] != stride) return false;
    stride *= desc.dims()[loop.axis];
  }
  return desc.blocks().empty();
}

}  // namespace

void LineProblem::reduce_along(AxisMask axes) {
  reduced = axes;
  const Dims& dims = desc(whole[x]).dims();
  double count = 1;
  for (int axis = 0; axis < dims.size(); ++axis) {
    if ((axes & per_axis(axis)) != 0) count *= static_cast<double>(dims[axis]);
  }
  formula.count = static_cast<float>(count);
  formula.share = static_cast<float>(1 / count);
}

TensorDesc LineProblem::in_order(int slot, DType type) const {
  return dense_along(desc(slot).dims(), type, loops_of(desc(whole[x])));
}

LineLayout LineProblem::layout() const {
  const auto refusal = [](const char* reason) { return LineLayout{{}, reason}; };
  if (desc(whole[x]).elements() == 0) return refusal("the tensor is empty");
  const auto is_blocked = [&](int slot) { return slot >= 0 && !desc(slot).blocks().empty(); };
  if (std::ranges::any_of(whole, is_blocked) ||
      std::ranges::any_of(chain, [&](const Step& step) { return is_blocked(step.operand.slot); })) {
    return refusal("a tensor is blocked");
  }
  if (whole[dst] < 0 && !chain.empty()) return refusal("post-ops follow a reduction");

  LineLayout layout;
  layout.loops = loops_of(desc(whole[x]));
  const std::span<const Loop> loops = layout.loops;
  const Run run = choose_run(*this, loops);
  const auto inner = loops.first(run.first);
  const auto along = loops.subspan(run.first, run.end - run.first);
  const auto outer = loops.subspan(run.end);
  layout.inner = size_of(inner);
  layout.length = size_of(along);
  layout.outer = size_of(outer);
  for (int role = 0; role < roles; ++role) {
    if (whole[role] < 0) continue;
    const TensorDesc& tensor = desc(whole[role]);
    const auto stride = [&](std::span<const Loop> part, std::int64_t otherwise) {
      return part.empty() ? otherwise : tensor.strides()[part[0].axis];
    };
    if (stride(loops, 1) != 1 || !merges(tensor, inner) || !merges(tensor, outer)) {
      return refusal("the tensors are not contiguous along the same axes");
    }
    layout.views[role] = {stride(outer, 0), stride(along, layout.inner)};
  }
  if (!find_targets(reduced, run, layout)) return refusal("reduced and kept axes alternate often");

  const auto all_dense = [&](const auto& slots) {
    return std::ranges::all_of(
        slots, [&](int slot) { return slot < 0 || is_dense_along(desc(slot), loops); });
  };
  if (!all_dense(target_inputs) || !all_dense(target_outputs)) {
    return refusal("a tensor with fewer axes is not dense in the source's order");
  }
  if (formula.by_position &&
      (layout.members() > 1 || !all_dense(position_inputs) || !all_dense(position_outputs))) {
    return refusal("the normalized axes are not in the order of the scale's");
  }
  return layout;
}

Program LineProblem::storing(const LineLayout& layout, Role role) const {
  Dims corner;
  for (int axis = 0; axis < desc(whole[x]).rank(); ++axis) corner.push_back(0);
  return address(tensors, whole[role], role == dst ? chain : Chain{}, corner, layout.loops);
}

}  // namespace treadle::detail
