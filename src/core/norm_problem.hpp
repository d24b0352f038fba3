#pragma once

#include <optional>
#include <span>

#include "core/program.hpp"

namespace treadle::detail {

/// A tensor seen as samples of channels by positions, one of which two is contiguous.
struct NormView {
  bool channels_last = false;
  std::int64_t sample_stride = 0;
  /// The stride of the other: of positions if channels are last, else of channels.
  std::int64_t pitch = 0;
};

/// How the kernels see a problem's tensors.
struct NormLayout {
  const char* obstacle = nullptr;  ///< Why they can't.
  NormView src{};
  NormView diff_dst{};
  /// Of the output, if it has the source's type and order of axes.
  std::optional<NormView> dst{};
  /// The chain and the output, over a flat index that runs through the samples, then positions and
  /// channels in the source's order.
  Program epilogue{};
};

/// What a routine keeps of a problem. The slots of optional arguments may be null at a call.
struct NormSlots {
  int src = -1;
  int scale = -1;
  int mean = -1;
  int variance = -1;
  float epsilon = 0;
  bool supplied_statistics = false;
};

struct GroupNormSlots : NormSlots {
  int shift = -1;
  int dst = -1;
};

struct GroupNormBackwardSlots : NormSlots {
  int diff_dst = -1;
  int diff_src = -1;
  int diff_scale = -1;
  int diff_shift = -1;
};

struct NormShape {
  std::int64_t samples = 0;
  std::int64_t channels = 0;
  std::int64_t positions = 0;
  std::int64_t groups = 0;

  std::int64_t group_channels() const { return channels / groups; }
};

struct GroupNormProblem : NormShape, GroupNormSlots {
  std::span<const Argument> tensors;
  Chain chain;

  const TensorDesc& desc(int slot) const { return tensors[slot].desc; }
  NormLayout layout() const;
};

struct GroupNormBackwardProblem : NormShape, GroupNormBackwardSlots {
  std::span<const Argument> tensors;

  const TensorDesc& desc(int slot) const { return tensors[slot].desc; }
  NormLayout layout() const;
};

}  // namespace treadle::detail
