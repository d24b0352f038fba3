#include "core/program.hpp"

#include <algorithm>

namespace treadle::detail {
namespace {

/// Appends the tensor's merged axes to `axes`, and points `access` at them. The tensor broadcasts
/// along the axes where it differs from `dims`.
void locate(const TensorDesc& desc, const Dims& dims, const Dims& corner,
            std::span<const Loop> loops, std::vector<Axis>& axes, Access& access,
            AxisShuffle shuffle = {}) {
  const auto offset = [&](const Dims& position) {
    if (shuffle.axis < 0) return desc.offset(position);
    const auto [axis, groups] = shuffle;
    Dims from = position;
    from[axis] = position[axis] % groups * (dims[axis] / groups) + position[axis] / groups;
    return desc.offset(from);
  };
  Dims position = corner;
  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (desc.dims()[axis] != dims[axis]) position[axis] = 0;
  }
  access.offset = offset(position);
  access.first_axis = static_cast<int>(axes.size());
  access.rank = 0;
  for (const Loop& loop : loops) {
    if (loop.size == 1) continue;
    std::int64_t stride = 0;
    if (desc.dims()[loop.axis] == dims[loop.axis]) {
      position[loop.axis] += loop.weight;
      stride = offset(position) - access.offset;
      position[loop.axis] -= loop.weight;
    }
    if (access.rank > 0 && stride == axes.back().size * axes.back().stride) {
      axes.back().size *= loop.size;
    } else {
      axes.push_back({loop.size, stride});
      ++access.rank;
    }
  }
  if (access.rank == 0) {
    axes.push_back({1, 1});
    access.rank = 1;
  }
}

}  // namespace

Program address(std::span<const Argument> tensors, int dst, const Chain& chain, const Dims& corner,
                std::span<const Loop> loops, Conversion conversion, int seed, AxisShuffle shuffle) {
  const TensorDesc& target = tensors[dst].desc;
  const Dims& dims = target.dims();
  Program program{.count = 1,
                  .steps = chain,
                  .dst = {.slot = dst, .type = target.dtype()},
                  .conversion = conversion,
                  .counter = {.slot = seed},
                  .axes = {}};
  for (const Loop& loop : loops) program.count *= loop.size;
  locate(target, dims, corner, loops, program.axes, program.dst);
  if (seed >= 0) {
    locate(TensorDesc(dims, DType::u8), dims, corner, loops, program.axes, program.counter);
  }

  // Most operands have the layout of the one before, and share its axes.
  const Access* previous = &program.dst;
  for (Step& step : program.steps) {
    if (!step.has_operand()) continue;
    Access& operand = step.operand;
    const TensorDesc& desc = tensors[operand.slot].desc;
    if (shuffle.axis >= 0 && &step == program.steps.data()) {
      locate(desc, dims, corner, loops, program.axes, operand, shuffle);
      continue;
    }
    if (desc.same_layout(tensors[previous->slot].desc)) {
      operand = {operand.slot, operand.type, previous->first_axis, previous->rank,
                 previous->offset};
    } else {
      locate(desc, dims, corner, loops, program.axes, operand);
    }
    previous = &operand;
  }

  const bool narrow = target.dtype() == DType::bf16 || target.dtype() == DType::f16;
  if (narrow && conversion.is_default() && !program.steps.empty())
    program.steps.back().quick = true;
  return program;
}

Transposition find_transposition(const Program& program) {
  const Axis along = program.axes_of(program.dst)[0];
  if (along.stride != 1) return {};
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    if (!program.steps[i].has_operand()) continue;
    const auto axes = program.axes_of(program.steps[i].operand);
    if (axes[0].stride == 0 || axes[0].stride == 1) continue;
    std::int64_t middle = 1;
    for (const Axis& axis : axes.subspan(1)) {
      if (axis.stride == 1) return {i, axes[0].size, middle, axis.size, axes[0].stride};
      middle *= axis.size;
    }
  }
  return {};
}

}  // namespace treadle::detail
