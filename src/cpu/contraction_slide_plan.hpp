#pragma once

// How the CPU goes through a window over few channels a group, for the sliding kernels. All groups'
// columns count as one axis, which is cut into bands, and each line of pixels is cut into stripes.

#include <optional>
#include <vector>

#include "cpu/contraction_plan.hpp"
#include "cpu/contraction_stencil_kernels.hpp"

namespace treadle::detail::cpu::gemm {

/// Taps that meet pixels of one row, each the pixel after that of the tap before.
struct Track {
  Extent first;
  std::int64_t term;  ///< The number of its first tap's first channel, in the patch.
  std::int64_t taps;
  /// No later track met its pixels for the line before.
  bool is_fresh;
};

struct SlidePlan {
  Spread spread;
  Extents pixels;
  Extents patch;  ///< A group's channels, and then the taps.
  /// If there is one, it takes the place of the sliding kernel.
  StencilKernel stencil;
  std::vector<Track> tracks;
  /// From one of a track's pixels to the next, and how many of those steps lie between two rows.
  Extent track_step;
  std::int64_t stride;
  /// Terms from a track's tap to its next.
  std::int64_t tap_terms;
  /// A track meets what so many tracks later met for the line before. It may be 0.
  std::size_t shift;
  /// If each column's weights lie together, the terms in the order of their offsets.
  std::vector<std::int32_t> dense_terms;

  std::int64_t columns;
  std::int64_t band;
  std::int64_t bands;
  std::int64_t stripe;
  std::int64_t lines;  ///< Of one stripe.
  /// Tasks that share a band. Their number depends on the threads only where each has its own sums.
  std::int64_t parts;

  /// The pixels that so many rows meet on a track.
  std::int64_t length(const Track& track, std::int64_t rows) const {
    return (rows - 1) * stride + track.taps;
  }
  std::int64_t all_lines() const { return lines * divide_up(pixels[0].size, stripe); }
};

/// Nothing if the problem's channels don't suit the sliding kernels.
std::optional<Spread> choose_spread(const ContractionKernels& kernels,
                                    const ContractionProblem& problem);

/// Why they can't take this product of such a problem, or would be slow; null if they can.
const char* slide_obstacle(const ContractionProblem& problem, const Product& product);

SlidePlan choose_slides(const Machine& machine, const ContractionProblem& problem,
                        const Product& product);

/// The largest magnitude of an 8-bit type's values, less a zero point.
std::int64_t reach_of(DType type, std::int64_t zero_point);

/// The kernels sum integers as f32, which holds all up to this.
inline constexpr double largest_exact_sum = 0x1p24;

Answer plan_slides(const Planner& planner, const ContractionProblem& problem);

}  // namespace treadle::detail::cpu::gemm
