#include "gpu/line_tiling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "math/rounding_up.hpp"

namespace treadle::detail::gpu {
namespace {

using Int = std::int64_t;

constexpr Int longest_split = 1 << 30;

Int power_of_two_up(Int a) {
  return static_cast<Int>(std::bit_ceil(static_cast<std::uint64_t>(a)));
}

Int filling(const DeviceFacts& device) { return Int{1024} * device.multiprocessors; }

struct Block {
  Int lines;
  Int copies;
  Int threads;
  Int batch_positions;
};

/// With `holds`, it is worth a larger team to read a line only once.
Block lay_out_rows(Int lines, Int length, bool holds, const LineKernelFacts& kernel,
                   const DeviceFacts& device) {
  const Int most =
      std::min(max_row_threads, device.max_threads / widest_sub_group * widest_sub_group);
  const Int vectors = divide_up(length, kernel.lanes);
  Int copies = divide_up(length + kernel.slack, kernel.held);
  if (holds) {
    copies = divide_up(copies, divide_up(copies, kernel.sums ? most : usual_threads));
  } else {
    // A few batches repay what a thread spends before and after them.
    copies = std::min<Int>(divide_up(copies, 4), usual_threads);
  }
  // Neighbouring threads should have whole sectors, and few lines should still occupy the device.
  copies = std::max({copies, std::min<Int>(vectors, 2), std::min<Int>(vectors / 2, 8),
                     std::min({vectors, Int{usual_threads}, filling(device) / 2 / lines})});
  copies =
      copies <= widest_sub_group ? power_of_two_up(copies) : round_up(copies, widest_sub_group);
  const Int threads = std::max<Int>(copies, 2 * widest_sub_group);
  return {threads / copies, copies, threads, copies * kernel.held - kernel.slack};
}

Block lay_out_staged(Int lines, Int length, const LineKernelFacts& kernel,
                     const DeviceFacts& device) {
  const auto room = [&](Int threads) {
    // Vectors start up to one before the first line; teams' sums have the rest of local memory.
    const Int local = (static_cast<Int>(device.local_bytes) - 2048) / 4 / kernel.inputs;
    return std::min(threads * kernel.held, local / staged_lanes * staged_lanes) - staged_lanes;
  };
  const Int threads = length * 4 <= room(usual_threads / 2) ? usual_threads / 2 : usual_threads;
  const Int fitting =
      std::min(room(threads) / length, divide_up(lines * threads, filling(device) / 2));
  const Int copies = power_of_two_up(divide_up(threads, std::max<Int>(fitting, 1)));
  const Int teams = threads / copies;
  const Int batch = divide_up(length, divide_up(length, room(threads)));
  return {std::max(fitting / teams * teams, teams), copies, threads, batch};
}

Block lay_out_columns(const LineShape& shape, const LineKernelFacts& kernel,
                      const DeviceFacts& device) {
  const Int vectors = shape.lines() / kernel.lanes;
  const Int depth = kernel.held / kernel.lanes;
  // A work-group's rows are at least half a cache line; or else all columns, which then join up.
  const Int narrowest =
      std::min<Int>(shape.inner / kernel.lanes, 64 / kernel.element_bytes / kernel.lanes);
  const Int to_hold = divide_up(shape.length, depth);
  const bool fits = kernel.rereads && shape.members() == 1 && to_hold * narrowest <= usual_threads;
  Int copies = to_hold;
  if (!fits) {
    const Int usual = std::min<Int>(shape.inner / kernel.lanes, kernel.lanes == 1 ? 128 : 64);
    const Int to_fill = std::max<Int>(filling(device) / vectors, 1);
    copies = std::min({to_hold, usual_threads / usual, kernel.sums ? to_fill : usual_threads});
    // Few columns are better narrow than split.
    if (kernel.sums && shape.members() == 1 && !kernel.rereads &&
        to_hold <= 8 * usual_threads / narrowest) {
      copies = std::min({to_hold, usual_threads / narrowest, to_fill});
    }
  }
  Int across = std::min(usual_threads / copies, vectors);
  const Int row = shape.inner / kernel.lanes;
  if (across >= row) {
    across = across / row * row;
  } else if (row <= 4 * across) {
    across = divide_up(row, divide_up(row, across));
  } else {
    across = across / narrowest * narrowest;
  }
  return {across * kernel.lanes, copies, round_up(across * copies, widest_sub_group),
          copies * depth};
}

Block lay_out(const LineShape& shape, Int splits, const LineKernelFacts& kernel,
              const DeviceFacts& device) {
  const Int length = round_up(divide_up(shape.length, splits), splits > 1 ? kernel.lanes : 1);
  if (kernel.form == LineForm::rows)
    return lay_out_rows(shape.lines() * splits, length,
                        kernel.holds || (kernel.rereads && shape.members() == 1), kernel, device);
  if (kernel.form == LineForm::staged) {
    return lay_out_staged(shape.lines(), length, kernel, device);
  }
  return lay_out_columns(shape, kernel, device);
}

/// So that a thread's running sums don't drift.
Int least_splits(const LineShape& shape, const Block& block) {
  const auto most_batches = static_cast<Int>(4 * std::sqrt(static_cast<double>(shape.length)));
  return std::max(divide_up(shape.length, longest_split / 2),
                  divide_up(shape.length / block.batch_positions, most_batches));
}

/// The fewest work-groups of the usual size that hold a line.
Int cluster_size(const LineShape& shape, const LineKernelFacts& kernel, const DeviceFacts& device) {
  const Int each = usual_threads * kernel.held - 2 * kernel.slack;
  Int size = std::clamp<Int>(power_of_two_up(divide_up(shape.length, each)), 2, device.max_cluster);
  while (size < device.max_cluster && shape.lines() * size < device.multiprocessors) size *= 2;
  return size;
}

}  // namespace

LineTiling choose_tiling(const LineShape& shape, const LineKernelFacts& kernel,
                         const DeviceFacts& device, Sharing sharing) {
  const bool clustered = sharing == Sharing::cluster;
  Int splits = clustered ? cluster_size(shape, kernel, device) : 1;
  Block block = lay_out(shape, splits, kernel, device);
  Int split_positions = round_up(divide_up(shape.length, splits), kernel.lanes);
  if (clustered && block.lines > 1) {
    block = {1, block.threads, block.threads, block.threads * kernel.held - kernel.slack};
  }
  if (sharing == Sharing::split) {
    // One full wave of work-groups that sum; short ones if there is nothing to merge.
    const Int batches = divide_up(shape.length, block.batch_positions);
    const Int tiles = divide_up(shape.lines(), block.lines);
    const Int wave = kernel.resident_threads / block.threads * device.multiprocessors;
    const Int waves = tiles > wave / 4 && tiles < wave ? 4 : 1;
    splits = kernel.sums ? wave * waves / tiles : batches / (kernel.holds ? 1 : 4);
    splits = std::max({std::min(splits, is_in_rows(kernel.form) ? batches : batches / 2), Int{1},
                       least_splits(shape, block)});
    split_positions = divide_up(batches, splits) * block.batch_positions;
    splits = divide_up(shape.length, split_positions);
  }
  const bool in_rows = is_in_rows(kernel.form);
  return {.lines = shape.lines(),
          .length = shape.length,
          .inner = shape.inner,
          .splits = splits,
          .split_positions = static_cast<int>(std::min(split_positions, shape.length)),
          .batch_positions = static_cast<int>(block.batch_positions),
          .batches = static_cast<int>(
              divide_up(std::min(split_positions, shape.length), block.batch_positions)),
          .group_lines = static_cast<int>(block.lines),
          .copies = static_cast<int>(block.copies),
          .across = in_rows ? block.copies : block.lines / kernel.lanes,
          .threads = static_cast<int>(block.threads),
          .clustered = clustered};
}

const char* objection(const LineShape& shape, const LineKernelFacts& kernel,
                      const DeviceFacts& device, Sharing sharing) {
  if (sharing == Sharing::split) return nullptr;
  if (shape.members() > 1) return "several lines make one target";
  const Block block = lay_out(shape, 1, kernel, device);
  const Int batches = divide_up(shape.length, block.batch_positions);
  const Int tiles = divide_up(shape.lines(), block.lines);
  if (least_splits(shape, block) > 1) return "a line is too long for one work-group";
  if (sharing == Sharing::resident) {
    // Two more launches cost as much as a few batches.
    return tiles < device.multiprocessors && batches > 8
               ? "there are too few lines to fill the device"
               : nullptr;
  }
  if (device.max_cluster == 1) return "the device has no clusters";

  if (batches == 1) return "one work-group holds a line";
  return batches > device.max_cluster ? "a line is too long for a cluster" : nullptr;
}

LineTiling merge_tiling(Int targets, Int parts) {
  const Int copies = std::min<Int>(power_of_two_up(divide_up(parts, 4)),
                                   usual_threads / std::min<Int>(targets, 2));
  const Int across = std::min(targets, usual_threads / copies);
  return {.lines = targets,
          .length = parts,
          .inner = targets,
          .splits = 1,
          .split_positions = 0,
          .batch_positions = 1,
          .batches = 0,
          .group_lines = static_cast<int>(across),
          .copies = static_cast<int>(copies),
          .across = across,
          .threads = static_cast<int>(round_up(across * copies, widest_sub_group)),
          .clustered = false};
}

}  // namespace treadle::detail::gpu
