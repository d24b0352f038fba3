#include "gpu/rnn_tiling.hpp"

#include <bit>

namespace treadle::detail::gpu {

RnnTiling choose_rnn_tiling(const DeviceFacts& facts, const RnnStep& step) {
  RnnTiling tiling;
  while (true) {
    const int rows = rnn_tile_rows << tiling.row_tiles_log2;
    const int units = rnn_tile_units << tiling.unit_tiles_log2;
    const int tiles = step.sum_planes << (tiling.row_tiles_log2 + tiling.unit_tiles_log2);
    tiling.row_groups = static_cast<int>((step.batch + rows - 1) / rows);
    tiling.unit_groups = static_cast<int>((step.units + units - 1) / units);
    tiling.teams_log2 = std::bit_width(static_cast<unsigned>(most_rnn_teams / tiles)) - 1;
    tiling.threads = (tiles * rnn_team) << tiling.teams_log2;
    // Larger work-groups read less, but each multiprocessor should have one. Square ones read
    // least.
    const int groups = step.directions * tiling.row_groups * tiling.unit_groups;
    if (groups <= facts.multiprocessors || tiling.teams_log2 == 0) return tiling;
    const bool grows_down =
        tiling.row_groups > 1 && (rows <= units * step.sum_planes || tiling.unit_groups == 1);
    ++(grows_down ? tiling.row_tiles_log2 : tiling.unit_tiles_log2);
  }
}

}  // namespace treadle::detail::gpu
