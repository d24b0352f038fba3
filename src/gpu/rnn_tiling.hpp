#pragma once

// How a GPU goes through a step of a recurrent network.

#include "core/rnn_step.hpp"
#include "gpu/kernels/gpu.hpp"

namespace treadle::detail::gpu {

/// In the fused kernel, a team of threads shares the terms of a tile of rows by units, in one gate.
/// With as many threads as the tile has sums, each then adds up one of them.
inline constexpr int rnn_tile_rows = 4;
inline constexpr int rnn_tile_units = 8;
inline constexpr int rnn_team = rnn_tile_rows * rnn_tile_units;

/// A work-group's share of a step, in all gates. The sizes are powers of two, given by their
/// exponents.
struct RnnTiling {
  int row_tiles_log2 = 0;
  int unit_tiles_log2 = 0;
  int teams_log2 = 0;  ///< That share one tile's terms.
  int row_groups = 1;
  int unit_groups = 1;
  int threads = usual_threads;
};

RnnTiling choose_rnn_tiling(const DeviceFacts& facts, const RnnStep& step);

/// Runs the fused kernel if the step has its factors, and else the cells alone.
void run_rnn_step(const DeviceFacts& facts, Queue& queue, const RnnStep& step);

}  // namespace treadle::detail::gpu
