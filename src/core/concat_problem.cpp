#include "core/concat_problem.hpp"

#include <algorithm>
#include <cstdlib>

namespace treadle::detail {
namespace {

/// A tensor's axes in whole blocks, and then its inner blocks as one more.
std::vector<Axis> axes_of(const TensorDesc& desc) {
  std::vector<Axis> axes(desc.rank() + 1, {1, 1});
  for (int i = 0; i < desc.rank(); ++i) axes[i] = {desc.dims()[i], desc.strides()[i]};
  for (const Block& block : desc.blocks()) {
    axes[block.axis].size /= block.size;
    axes.back().size *= block.size;
  }
  for (Axis& axis : axes) {
    if (axis.size == 1) axis.stride = 1;
  }
  return axes;
}

}  // namespace

std::optional<ConcatAxes> shared_axes(const ConcatProblem& problem) {
  if (problem.inputs.empty()) return {};
  const TensorDesc& dst = problem.tensors[problem.dst].desc;
  std::vector<std::vector<Axis>> given;  // The destination's are the last.
  for (const ConcatProblem::Input& input : problem.inputs) {
    const TensorDesc& src = problem.tensors[input.slot()].desc;
    if (!std::ranges::equal(src.blocks(), dst.blocks()) || src.padded_dims() != src.dims()) {
      return {};
    }
    given.push_back(axes_of(src));
  }
  given.push_back(axes_of(dst));

  std::vector<int> order;
  for (int axis = 0; axis <= dst.rank(); ++axis) {
    if (given.back()[axis].size > 1 || axis == problem.axis) order.push_back(axis);
  }
  std::ranges::stable_sort(order, {}, [&](int i) { return std::abs(given.back()[i].stride); });

  ConcatAxes shared;
  std::vector<std::vector<Axis>>& merged = shared.inputs;
  merged.resize(given.size());
  for (const int axis : order) {
    // An axis outside the joined one has another stride in each tensor.
    bool merges = shared.joined != std::ssize(merged[0]) - 1;
    for (std::size_t i = 0; i < given.size() && merges; ++i) {
      const Axis inner = merged[i].back();
      merges = given[i][axis].size == 1 || given[i][axis].stride == inner.size * inner.stride;
    }
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (merges) {
        merged[i].back().size *= given[i][axis].size;
      } else {
        merged[i].push_back(given[i][axis]);
      }
    }
    if (axis == problem.axis) shared.joined = static_cast<int>(merged[0].size()) - 1;
  }
  shared.dst = std::move(merged.back());
  merged.pop_back();
  return shared;
}

std::optional<ConcatRows> as_rows(const ConcatProblem& problem) {
  const DType type = problem.tensors[problem.dst].desc.dtype();
  const auto copies = [&](const ConcatProblem::Input& input) {
    return input.chain.size() == 1 && input.chain[0].operand.type == type;
  };
  if (!problem.epilogue.empty() || !std::ranges::all_of(problem.inputs, copies)) return {};
  const std::optional<ConcatAxes> axes = shared_axes(problem);
  if (!axes || axes->joined != 0 || axes->dst.size() > 2 || axes->dst[0].stride != 1) return {};

  const int size = size_of(type);
  const auto pitch_of = [&](const std::vector<Axis>& own) {
    return size * (own.size() > 1 ? own[1].stride : own[0].size);
  };
  ConcatRows rows{.dst = problem.dst,
                  .rows = axes->dst.size() > 1 ? axes->dst[1].size : 1,
                  .pitch = pitch_of(axes->dst)};
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const std::vector<Axis>& own = axes->inputs[i];
    if (own[0].stride != 1) return {};
    rows.inputs.push_back(
        {problem.inputs[i].slot(), rows.width, size * own[0].size, pitch_of(own)});
    rows.width += size * own[0].size;
  }
  return rows;
}

}  // namespace treadle::detail
