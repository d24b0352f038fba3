#pragma once

// How the `wgmma` kernel cuts up a product, and lays out its local memory.

#include "gpu/hopper_boxes.hpp"
#include "gpu/tile_chain.hpp"

namespace treadle::detail::gpu::tensor {

/// A group of four warps multiplies one block of side 0's lines by one to four of side 1's.
inline constexpr int block_lines = 64;
inline constexpr int most_blocks = 4;
/// Sums of fp8 need a second set of registers.
inline constexpr int most_blocks_of_fp8 = 2;
inline constexpr int most_stages = 12;
/// The warps that multiply, in two groups.
inline constexpr int consumer_warps = 8;
/// The swizzle repeats after so many bytes, so boxes start at multiples of it.
inline constexpr int swizzle_period = 1024;
/// What the kernel needs beside the rings: the epilogue's chunks, barriers, and room to align.
inline constexpr int hopper_fixed_bytes =
    consumer_warps * chunk_bytes + 2 * most_stages * 8 + swizzle_period;

/// A side's boxes in local memory.
struct Ring {
  int tile_lines = 0;
  /// Work-groups that have the same lines, and each copy a share of them for all: 1 or 2.
  int sharers = 1;
  int boxes = 1;      ///< For one tile at one step.
  int box_lines = 0;  ///< Shared taps add to them.
  int start = 0;      ///< In bytes, like the two below.
  int slot_bytes = 0;
  int end = 0;
};

struct HopperCut {
  /// The sides have changed places, so that the wide one is dst's rows.
  bool turned = false;
  /// Each group has tiles of its own, and one multiplies while the other is in its epilogue.
  /// Otherwise each has a block of one tile's side 0.
  bool alternate = false;
  /// Sums are rounded to 16 bits before they pass through local memory.
  bool packs = false;
  Parts parts{};
  int stages = 0;
  std::array<Ring, 2> rings{};
  /// Along each side, of whole clusters, without the tail's.
  std::array<std::int64_t, 2> tiles{};
  /// The last lines of side 1 may have narrower tiles, so that more work-groups share the last
  /// wave. Their boxes go into that side's slots.
  std::int64_t tail_tiles = 0;
  Ring tail{};

  int cluster() const { return rings[0].sharers * rings[1].sharers; }
};

struct HopperTiling {
  BoxedProduct boxed;
  HopperCut cut;
  std::optional<Boxes> dst;  ///< If the copy engine stores the chunks.
};

/// Nothing if the copy engine can't read the factors.
std::optional<HopperTiling> choose_hopper_tiling(const Facts& facts,
                                                 const ContractionProblem& problem,
                                                 const Product& product, const TileChain& chain);

}  // namespace treadle::detail::gpu::tensor
