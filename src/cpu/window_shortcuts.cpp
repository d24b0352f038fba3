// Which tiles go to the `NarrowWindowKernels`, and their tables.

#include <algorithm>

#include "cpu/window_tiles.hpp"

namespace treadle::detail::cpu {

namespace {

using window::Fold;
using enum window::Dimension;

}  // namespace

void FoldPlan::choose_shortcut() {
  if (wide) return;
  const window::Mapping& across = shape[width];
  const std::int64_t all_channels = shape[channels].outputs();
  const std::int64_t row = across.outputs() * all_channels;
  const auto keeps_size = [&](const window::Mapping& axis, std::int64_t pitch) {
    return axis.src_size == axis.dst_size && axis.scale == 1 && axis.divisor == 1 &&
           window_extent(axis) <= ShiftTable::most_taps &&
           (axis.high - axis.low) % axis.dilation == 0 && axis.low <= 0 && axis.high >= 0 &&
           std::max(-axis.low, axis.high) <= (granule - kernels.lanes) / pitch;
  };
  // A window of nothing but padding has no tap to name.
  const auto has_taps = [](const window::Mapping& axis) {
    return axis.backward || (axis.dilation == 1 && axis.taps(0).count > 0 &&
                             axis.taps(axis.outputs() - 1).count > 0);
  };
  // With fewer channels, permutations are faster.
  const int least_in_pixel = !lanes_first ? 2 : kernels.lanes > 8 ? 4 : 3;
  if (window::is_indexed(fold)) {
    // The windows reach nearly to the row's end, so that no vector lies far from its inputs.
    if (all_channels == 1 && across.scale == 2 && across.divisor == 1 && across.dilation == 1 &&
        window_extent(across) >= 2 && window_extent(across) <= 3 && across.low >= -2 &&
        across.low <= 0 && (across.dst_size - 1) * 2 + across.high >= across.src_size - 3 &&
        std::ranges::all_of(shape.axes, has_taps)) {
      shortcut = Shortcut::pairs;
    }
  } else if (all_channels >= least_in_pixel && all_channels <= PixelTable::most_channels &&
             across.scale != across.divisor && window::most_taps(across) <= PixelTable::most_taps &&
             window::most_row_taps(shape) <= window::longest_sum) {
    shortcut = Shortcut::pixels;
    // A tile's first row takes two rows of inputs, so rows must multiply by enough to repay that.
    pixels_first = has_long_rows() && window::most_row_taps(shape) <= 2 &&
                   2 * shape[height].outputs() >= 3 * shape[height].inputs();
    lanes_first = false;
  } else if ((fold == Fold::max || shape.divides()) && shape[depth].is_identity() &&
             2 * row <= std::int64_t{3} * kernels.lanes &&
             row * shape[height].outputs() <= ShiftTable::largest_plane &&
             keeps_size(shape[height], row) && keeps_size(across, all_channels)) {
    // Longer rows waste few lanes as they are.
    shortcut = Shortcut::planes;
  }
}

bool TileFolder::takes_pairs() const {
  return plan_.shortcut == FoldPlan::Shortcut::pairs &&
         out_.count[width] >= (plan_.fold == Fold::select ? 2 : 1) * plan_.kernels.lanes;
}

bool TileFolder::takes_planes() const { return plan_.shortcut == FoldPlan::Shortcut::planes; }

void TileFolder::list_pixels() {
  pixels_.size = columns_.size;
  pixels_.channels = out_.count[channels];
  pixels_.count = 1;
  for (const TapLine& line : columns_.used()) pixels_.count = std::max(pixels_.count, line.count);
  pixels_.even_step = columns_.size > 1 && columns_.lines[1].count > 0
                          ? columns_.taps[columns_.lines[1].first].offset - columns_.taps[0].offset
                          : 0;
  for (int w = 0, next = 0; w < columns_.size; ++w) {
    const TapLine& line = columns_.lines[w];
    if (line.count != pixels_.count || line.denominator != static_cast<float>(line.count) ||
        columns_.taps[line.first].offset !=
            columns_.taps[0].offset + std::int64_t{w} * pixels_.even_step) {
      pixels_.even_step = 0;
    }
    pixels_.denominators[w] = line.denominator;
    pixels_.reciprocals[w] = 1 / line.denominator;
    for (int k = 0; k < pixels_.count; ++k) {
      pixels_.taps[next++] =
          k < line.count ? columns_.taps[line.first + k] : window::Tap{PixelTable::absent, 1};
    }
  }
}

void TileFolder::list_planes() {
  planes_.size = out_.pitch(depth);
  const int room = planes_.size + plan_.kernels.lanes;
  std::fill_n(planes_.denominators, room, 1.0F);
  for (const int axis : {height, width}) {
    const window::Mapping& along = plan_.shape[axis];
    ShiftTable& table = planes_.axes[axis - height];
    const int pitch = out_.pitch(axis);
    table.count = static_cast<int>(window_extent(along));
    for (int i = 0; i < room; ++i) {
      const int position = i / pitch % out_.count[axis];
      planes_.denominators[i] *= static_cast<float>(along.denominator(position));
      for (int k = 0; k < table.count; ++k) {
        const auto shift = static_cast<int>(along.low + k * along.dilation);
        table.offsets[k] = shift * pitch;
        table.present[k][i] = position + shift >= 0 && position + shift < along.src_size ? -1 : 0;
      }
    }
  }
}

void TileFolder::run_pixels(const float* in, float* out, std::int64_t out_pitch, bool streams) {
  const NarrowWindowKernels& kernels = plan_.narrow_kernels;
  FoldJob job = job_of(in, out);
  job.streams = streams;
  float* const between = half_folded_ + granule;
  plan_.pixels_first
      ? kernels.sum_pixels_first(job, pixels_, in_.pitch(height), out_pitch, between)
      : kernels.fold_pixels(plan_.fold, job, pixels_, in_.pitch(height), out_pitch, between);
}

void TileFolder::run_pairs(const FoldJob& job) {
  const window::Mapping& across = plan_.shape[width];
  const std::int64_t start = across.backward
                                 ? out_.start[width] - across.low - 2 * in_.start[width]
                                 : 2 * out_.start[width] + across.low - in_.start[width];
  const PairedColumns columns{static_cast<int>(window_extent(across)), static_cast<int>(start),
                              in_.count[width], out_.count[width]};
  plan_.narrow_kernels.fold_pairs(plan_.fold, job, columns);
}

void TileFolder::run_planes(const FoldJob& job) {
  plan_.narrow_kernels.fold_planes(plan_.fold, job, planes_, out_.elements(),
                                   half_folded_ + granule);
}

}  // namespace treadle::detail::cpu
