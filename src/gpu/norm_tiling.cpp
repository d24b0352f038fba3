#include "gpu/norm_tiling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>

namespace treadle::detail::gpu {
namespace {

using Int = std::int64_t;

/// Work-groups that a multiprocessor holds at once.
constexpr Int resident_groups = 3;
/// A thread's sums cost as much to reduce as this many vectors do to read.
constexpr Int least_vectors = 4;
constexpr Int max_tile_channels = 512;

Int tune(const char* name, Int usual) {
  const char* value = std::getenv(name);
  return value != nullptr && std::atoll(value) > 0 ? std::atoll(value) : usual;
}

Int divide_up(Int a, Int b) { return (a + b - 1) / b; }
Int round_up(Int a, Int b) { return divide_up(a, b) * b; }
Int power_of_two_floor(Int a) { return static_cast<Int>(std::bit_floor(static_cast<std::uint64_t>(std::max<Int>(a, 1)))); }

struct Block {
  Int tile_channels;
  Int across;
  Int down;
};

Block lay_out_last(const NormShape& shape, const NormKernelFacts& kernel, const DeviceFacts& device,
                   bool whole_groups) {
  // The threads' sums take up to two thirds of local memory.
  const Int threads = std::min<Int>(usual_threads, power_of_two_floor(static_cast<Int>(device.local_bytes) * 2 / 3 /
                                                                   (Int{kernel.lanes} * kernel.sums_bytes)));
  const Int widest = std::min(max_tile_channels, 2 * threads);
  Int unit = std::min(shape.channels, std::lcm(shape.group_channels(), Int{kernel.lanes}));
  if (unit > widest) {
    if (whole_groups) return {};
    unit = kernel.lanes;
  }
  // Rows of a tile are two sectors at least, and wider where there are too few to occupy the threads.
  const Int wanted = kernel.lanes * std::max(tune("T_VEC", whole_groups ? 4 : 8), threads * least_vectors / shape.positions);
  const Int most_units = std::min(divide_up(wanted, unit), widest / unit);
  const Int units = divide_up(shape.channels, unit);
  const Int tile_channels = std::min(shape.channels, unit * divide_up(units, divide_up(units, most_units)));
  const Int across = divide_up(tile_channels, kernel.lanes);
  return {tile_channels, across, std::min(threads / across, shape.positions)};
}

Block lay_out_first(const NormShape& shape, const NormKernelFacts& kernel, const DeviceFacts& device,
                    bool whole_groups) {
  const Int most_threads = std::min(max_norm_threads, device.max_threads / widest_sub_group * widest_sub_group);
  const Int size = shape.group_channels();
  const Int vectors = divide_up(shape.positions, kernel.lanes);
  Int across = std::clamp<Int>(power_of_two_floor(vectors / least_vectors), std::min<Int>(vectors, 2), usual_threads);
  if (!whole_groups) {
    across = std::min(across, tune("T_ACROSS", 32));
    const Int down = std::min(shape.channels, usual_threads / across);
    return {down, power_of_two_floor(std::min(vectors, usual_threads / down)), down};
  }
  if (size > most_threads) return {};
  across = std::min(across, power_of_two_floor(most_threads / size));
  const Int down = size * std::clamp<Int>(usual_threads / (across * size), 1, shape.groups);
  return {down, across, down};
}

}  // namespace

const char* choose_tiling(const NormShape& shape, const NormKernelFacts& kernel,
                          const DeviceFacts& device, NormScheme scheme, NormTiling& tiling) {
  if (shape.channels > 1 << 30) return "it has more than 2^30 channels";
  if (scheme == NormScheme::cluster && device.max_cluster == 1) return "the device has no clusters";
  const bool whole_groups = scheme != NormScheme::split;
  const Block block = (kernel.channels_last ? lay_out_last : lay_out_first)(shape, kernel, device, whole_groups);
  if (block.tile_channels == 0) return "a group has too many channels for one work-group";

  const Int slabs = divide_up(shape.channels, block.tile_channels);
  const Int tiles = shape.samples * slabs;
  const Int step = kernel.channels_last ? block.down : block.across * kernel.lanes;
  const Int vectors = divide_up(shape.positions, step);  // A thread's, if positions are not split.
  const Int filling = device.multiprocessors * resident_groups;

  Int splits = 1;
  if (whole_groups) {
    // The second reading of a tile should find it in the cache.
    const Int most_vectors = tune("T_MOST", 24) * 16 / (Int{kernel.lanes} * kernel.element_bytes);
    if (scheme == NormScheme::cluster) {
      splits = 2;
      while (splits < device.max_cluster &&
             (vectors > splits * most_vectors / 2 || (tiles * splits < filling / 2 && vectors > splits * least_vectors))) {
        splits *= 2;
      }
      splits = tune("T_SPLITS", splits);
      if (vectors < splits) return "a group is too small to share";
    }
    const Int each = divide_up(vectors, splits);
    if (each > most_vectors) return "a group is too large to stay in the cache";
    if (tiles * splits < device.multiprocessors * 3 / 4 && each > 2 * least_vectors && tune("T_MOST", 0) == 0) {
      return "there are too few groups to fill the device";
    }
  } else {
    // Whole waves of work-groups, and runs short enough that their f32 sums don't drift.
    const Int waves = tiles > filling / 4 ? 4 : 1;
    const auto for_accuracy = static_cast<Int>(std::sqrt(static_cast<double>(vectors) / 64));
    splits = std::min(filling * waves / tiles, divide_up(vectors, least_vectors));
    splits = std::max({splits, for_accuracy, divide_up(shape.positions, 1 << 29)});
    splits = tune("T_SPLITS", splits);
  }
  const Int tile_positions = std::min(shape.positions, round_up(divide_up(shape.positions, splits), step));
  if (scheme == NormScheme::split) splits = divide_up(shape.positions, tile_positions);

  // Sums for each channel are a small share of the tensor only if they stand for many positions.
  Int task_samples = 1;
  if (kernel.keeps_channels && scheme == NormScheme::resident) {
    task_samples = std::clamp<Int>(tiles / filling, 1, divide_up(128, shape.positions));
  }
  tiling = {.samples = shape.samples,
            .positions = shape.positions,
            .channels = static_cast<int>(shape.channels),
            .groups = static_cast<int>(shape.groups),
            .group_channels = static_cast<int>(shape.group_channels()),
            .tile_channels = static_cast<int>(block.tile_channels),
            .tile_positions = static_cast<int>(tile_positions),
            .slabs = static_cast<int>(slabs),
            .splits = static_cast<int>(splits),
            .task_samples = static_cast<int>(task_samples),
            .across = static_cast<int>(block.across),
            .down = static_cast<int>(block.down),
            .threads = static_cast<int>(round_up(block.across * block.down, widest_sub_group)),
            .scheme = scheme};
  if (tune("T_SHOW", 0)) std::fprintf(stderr, "[tc %d x%d y%d splits %d wg %ld each %ld] ", tiling.tile_channels, tiling.across, tiling.down, tiling.splits, tiling.work_groups(), divide_up(vectors, splits));
  return nullptr;
}

}  // namespace treadle::detail::gpu
