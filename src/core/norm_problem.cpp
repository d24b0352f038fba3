#include "core/norm_problem.hpp"

#include <algorithm>
#include <optional>
#include <vector>

namespace treadle::detail {
namespace {

std::optional<NormView> view_of(const TensorDesc& desc) {
  if (!desc.blocks().empty()) return {};
  std::int64_t positions = 1;
  std::int64_t position_stride = 0;
  for (int axis = desc.rank() - 1; axis >= 2; --axis) {
    if (desc.dims()[axis] == 1) continue;
    if (positions == 1) position_stride = desc.strides()[axis];
    if (desc.strides()[axis] != positions * position_stride) return {};
    positions *= desc.dims()[axis];
  }
  const std::int64_t channels = desc.dims()[1];
  const std::int64_t sample_stride = desc.dims()[0] > 1 ? desc.strides()[0] : 0;
  const std::int64_t channel_stride = channels > 1 ? desc.strides()[1] : positions;
  if (positions > 1 && position_stride == 1) return NormView{false, sample_stride, channel_stride};
  if (channels == 1 || channel_stride == 1) {
    return NormView{true, sample_stride, positions > 1 ? position_stride : channels};
  }
  return {};
}

NormLayout lay_out(std::span<const Argument> tensors, int src, int dst, const Chain& chain) {
  if (tensors[src].desc.elements() == 0) return {"the tensor is empty"};
  const std::optional<NormView> view = view_of(tensors[src].desc);
  if (!view) return {"src is neither channels first nor channels last"};
  const auto blocked = [&](const Step& step) {
    return step.has_operand() && !tensors[step.operand.slot].desc.blocks().empty();
  };
  if (!tensors[dst].desc.blocks().empty() || std::ranges::any_of(chain, blocked)) {
    return {"the output or a post-op's operand is blocked"};
  }

  const Dims& dims = tensors[dst].desc.dims();
  Dims corner;
  std::vector<Loop> loops;
  for (int axis = dims.size() - 1; axis >= 0; --axis) {
    loops.insert(axis == 1 && view->channels_last ? loops.begin() : loops.end(),
                 {axis, 1, dims[axis]});
    corner.push_back(0);
  }
  Program epilogue = address(tensors, dst, chain, corner, loops);
  if (epilogue.axes_of(epilogue.dst)[0].stride != 1) {
    return {"the output is not contiguous along the axis that src is"};
  }
  std::optional<NormView> output = view_of(tensors[dst].desc);
  if (tensors[dst].desc.dtype() != tensors[src].desc.dtype() ||
      (output && output->channels_last != view->channels_last)) {
    output.reset();
  }
  return {.src = *view, .dst = output, .epilogue = std::move(epilogue)};
}

}  // namespace

NormLayout GroupNormProblem::layout() const { return lay_out(tensors, src, dst, chain); }

NormLayout GroupNormBackwardProblem::layout() const {
  NormLayout layout = lay_out(tensors, src, diff_src, {});
  if (layout.obstacle != nullptr) return layout;
  const std::optional<NormView> view = view_of(desc(diff_dst));
  if (!view || view->channels_last != layout.src.channels_last ||
      desc(diff_dst).dtype() != desc(src).dtype()) {
    return {"diff_dst differs from src in its type or its order of axes"};
  }
  layout.diff_dst = *view;
  return layout;
}

}  // namespace treadle::detail
