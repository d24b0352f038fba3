#include "gpu/norm_tiling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "math/rounding_up.hpp"

namespace treadle::detail::gpu {
namespace {

using Int = std::int64_t;

/// A thread's sums cost as much to reduce as this many vectors do to read.
constexpr Int least_vectors = 4;

/// Work-groups that the device holds at once.
Int filling(const NormKernelFacts& kernel, const DeviceFacts& device) {
  return Int{kernel.resident} * device.multiprocessors;
}

Int power_of_two_floor(Int a) {
  return static_cast<Int>(std::bit_floor(static_cast<std::uint64_t>(std::max<Int>(a, 1))));
}

struct Block {
  Int tile_channels;
  Int across;
  Int down;
};

Block lay_out_last(const NormShape& shape, const NormKernelFacts& kernel, const DeviceFacts& device,
                   Sharing scheme) {
  const bool whole_groups = scheme != Sharing::split;
  const Int threads = usual_threads;
  // Local memory has up to 48 bytes for each channel, beside 16 KiB of the threads' sums.
  const Int widest = device.local_bytes >= 48 << 10 && kernel.lanes > 1 ? 512 : 256;
  Int unit = std::min(shape.channels, std::lcm(shape.group_channels(), Int{kernel.lanes}));
  if (unit > widest) {
    if (whole_groups) return {};
    unit = kernel.lanes;
  }
  // A tile's rows are whole cache lines if they can be, and wider where there are too few to occupy
  // the threads. A split tensor's are as wide as keeps the pieces of a group few.
  constexpr Int most_splits = 48;
  Int wanted = kernel.lanes *
               std::max(Int{kernel.lanes > 1 ? 8 : 64}, threads * least_vectors / shape.positions);
  if (!whole_groups) {
    wanted = std::max(wanted, shape.channels * std::min(shape.samples, filling(kernel, device)) *
                                  most_splits / filling(kernel, device));
  }
  const Int most_units = std::min(divide_up(wanted, unit), widest / unit);
  const Int units = divide_up(shape.channels, unit);
  const Int tile_channels =
      std::min(shape.channels, unit * divide_up(units, divide_up(units, most_units)));
  const Int across = divide_up(tile_channels, kernel.lanes);
  return {tile_channels, across, std::min(threads / across, shape.positions)};
}

Block lay_out_first(const NormShape& shape, const NormKernelFacts& kernel,
                    const DeviceFacts& device, Sharing scheme) {
  const Int most_threads =
      std::min(max_norm_threads, device.max_threads / widest_sub_group * widest_sub_group);
  const Int size = shape.group_channels();
  const Int vectors = divide_up(shape.positions, kernel.lanes);
  Int across = std::clamp<Int>(power_of_two_floor(vectors / least_vectors),
                               std::min<Int>(vectors, 2), usual_threads);
  if (scheme == Sharing::split) {
    across = std::min<Int>(across, 64);
    const Int down = std::min(shape.channels, usual_threads / across);
    return {down, power_of_two_floor(std::min(vectors, usual_threads / down)), down};
  }
  if (size > most_threads) return {};
  // Where only two usual work-groups fit on a multiprocessor, a larger one would be alone there.
  const bool may_be_large =
      kernel.resident > 2 ||
      (scheme == Sharing::resident && shape.samples * shape.groups <= device.multiprocessors);
  across = std::min(across, may_be_large ? power_of_two_floor(most_threads / size)
                                         : std::max<Int>(usual_threads / size & -2, 1));
  const Int down = size * std::clamp<Int>(usual_threads / (across * size), 1, shape.groups);
  return {down, across, down};
}

}  // namespace

const char* choose_tiling(const NormShape& shape, const NormKernelFacts& kernel,
                          const DeviceFacts& device, Sharing scheme, NormTiling& tiling) {
  if (shape.channels > 1 << 30) return "it has more than 2^30 channels";
  if (scheme == Sharing::cluster && device.max_cluster == 1) return "the device has no clusters";
  if (scheme == Sharing::cluster && kernel.channels_last) {
    return "with channels last, a cluster's narrow rows are slower than two launches";
  }
  const Block block =
      (kernel.channels_last ? lay_out_last : lay_out_first)(shape, kernel, device, scheme);
  if (block.tile_channels == 0) return "a group has too many channels for one work-group";

  const Int slabs = divide_up(shape.channels, block.tile_channels);
  const Int tiles = shape.samples * slabs;
  const Int step = kernel.channels_last ? block.down : block.across * kernel.lanes;
  const Int vectors = divide_up(shape.positions, step);  // A thread's, if positions are not split.

  Int splits = 1;
  if (scheme != Sharing::split) {
    // The second reading of a tile should find it in the cache.
    const Int most_vectors = 384 / (Int{kernel.lanes} * kernel.element_bytes);
    const auto is_too_few = [&](Int work_groups) {
      return tiles * splits < work_groups && vectors > 2 * splits * least_vectors;
    };
    if (scheme == Sharing::cluster) {
      splits = 2;
      while (splits < device.max_cluster &&
             (vectors > splits * most_vectors || is_too_few(filling(kernel, device) / 2))) {
        splits *= 2;
      }
      if (vectors < splits) return "a group is too small to share";
    }
    if (vectors > splits * most_vectors) return "a group is too large to stay in the cache";
    if (is_too_few(device.multiprocessors)) return "there are too few groups to fill the device";
  } else {
    // Whole waves of work-groups, and runs short enough that their f32 sums don't drift.
    const Int waves = tiles > filling(kernel, device) / 4 ? 4 : 1;
    const auto for_accuracy = static_cast<Int>(std::sqrt(static_cast<double>(vectors) / 64));
    splits = std::min(filling(kernel, device) * waves / tiles, divide_up(vectors, least_vectors));
    splits = std::max({splits, for_accuracy, divide_up(shape.positions, 1 << 29)});
  }
  const Int tile_positions =
      std::min(shape.positions, round_up(divide_up(shape.positions, splits), step));
  if (scheme == Sharing::split) splits = divide_up(shape.positions, tile_positions);

  // Sums for each channel are a small share of the tensor only if they stand for many positions.
  Int task_samples = 1;
  if (kernel.keeps_channels && scheme == Sharing::resident) {
    task_samples =
        std::clamp<Int>(tiles / filling(kernel, device), 1, divide_up(128, shape.positions));
  }
  const double count = static_cast<double>(shape.group_channels() * shape.positions);
  tiling = {.samples = shape.samples,
            .positions = shape.positions,
            .channels = static_cast<int>(shape.channels),
            .groups = static_cast<int>(shape.groups),
            .group_channels = shape.group_channels(),
            .tile_channels = block.tile_channels,
            .tile_positions = static_cast<int>(tile_positions),
            .slabs = slabs,
            .splits = splits,
            .task_samples = static_cast<int>(task_samples),
            .across = block.across,
            .down = static_cast<int>(block.down),
            .step = step,
            .threads = static_cast<int>(round_up(block.across * block.down, widest_sub_group)),
            .scheme = scheme,
            .sample_pieces = (slabs + shape.groups) * splits,
            .group_pieces =
                static_cast<int>(divide_up(shape.group_channels(), block.tile_channels) * splits),
            .reciprocal_count = static_cast<float>(1 / count),
            .most_cancellation = static_cast<float>(std::clamp(std::sqrt(count) / 2, 1.0, 64.0))};
  return nullptr;
}

}  // namespace treadle::detail::gpu
