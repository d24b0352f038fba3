#pragma once

// How a normalization is cut into work-groups: a pure function of the problem and the device.

#include <cstdint>

#include "core/norm_problem.hpp"
#include "gpu/divisor.hpp"
#include "gpu/kernels/gpu.hpp"

namespace treadle::detail::gpu {

inline constexpr int max_norm_threads = 384;

/// A work-group takes a tile of channels by positions, in each of `task_samples` samples. Its
/// threads are `across` by `down`, and each keeps to its own channels: with channels last, `across`
/// runs over vectors of channels and `down` over positions; with channels first, `across` runs over
/// vectors of positions and `down` over channels.
///
/// The channels that a tile and a group have in common are a piece.
struct NormTiling {
  std::int64_t samples;
  std::int64_t positions;
  int channels;
  int groups;
  Divisor<int> group_channels;
  Divisor<int> tile_channels;
  int tile_positions;
  Divisor<int> slabs;   ///< Tiles side by side along the channels.
  Divisor<int> splits;  ///< Tiles along the positions.
  int task_samples;
  Divisor<int> across;
  int down;
  Divisor<int> step;  ///< Positions from one vector of a thread to its next.
  int threads;
  Sharing scheme;

  /// A sample's room for pieces in scratch, where that of a slab and a group has the number
  /// slab + group, and is followed by the other splits'.
  std::int64_t sample_pieces;
  int group_pieces;        ///< About how many a group has, splits included.
  float reciprocal_count;  ///< Of a group's elements.
  /// How far a sum of squares may exceed its own variance part, within the contract's accuracy.
  float most_cancellation;

  std::int64_t batches() const { return (samples + task_samples - 1) / task_samples; }
  std::int64_t work_groups() const { return batches() * slabs * splits; }
  int max_tile_pieces() const { return (tile_channels + group_channels - 2) / group_channels + 1; }
};

/// What a kernel brings to the choice.
struct NormKernelFacts {
  bool channels_last;
  int lanes;            ///< Of a thread's vector.
  int element_bytes;    ///< That the inputs have at one position.
  bool keeps_channels;  ///< It writes sums for each channel of each work-group to scratch.
  int resident = 3;     ///< Usual work-groups that fit on a multiprocessor.
};

/// Returns why the scheme doesn't suit the problem, or null.
const char* choose_tiling(const NormShape& shape, const NormKernelFacts& kernel,
                          const DeviceFacts& device, Sharing scheme, NormTiling& tiling);

}  // namespace treadle::detail::gpu
