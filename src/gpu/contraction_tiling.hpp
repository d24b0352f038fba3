#pragma once

// How the portable kernels cut up a product: a pure function of it and of the device's facts.

#include <optional>

#include "core/product.hpp"
#include "gpu/kernels/gpu.hpp"
#include "math/rounding_up.hpp"

namespace treadle::detail::gpu::gemm {

/// Elements that a thread loads and stores together.
inline constexpr int quad = 4;
/// Terms of both factors that a work-group holds at a time.
inline constexpr int tile_depth = 16;
/// Terms whose offsets are worked out at a time.
inline constexpr int table_terms = 128;
inline constexpr int place_bytes = 16;

/// A work-group's tile of dst, and each thread's quads along its two sides.
struct TileShape {
  int rows;
  int columns;
  int row_quads;
  int column_quads;
  int resident;  ///< Work-groups that a multiprocessor's registers hold.
  /// Of the multipliers' peak, as measured on an H100.
  float efficiency;

  /// Two buffers of each factor, the offsets of rows and columns, and two tables of each's terms.
  constexpr std::size_t local_bytes() const {
    return 2 * tile_depth * (rows + columns + 2 * quad) * sizeof(float) +
           (rows + columns + 4 * table_terms) * std::size_t{place_bytes};
  }
};

/// The first fits every device, and is the only one for integers.
inline constexpr TileShape tile_shapes[] = {{64, 64, 1, 1, 3, 0.40F},
                                            {128, 64, 2, 1, 2, 0.50F},
                                            {128, 128, 2, 2, 2, 0.58F},
                                            {16, 256, 1, 1, 2, 0.25F}};

/// Work-groups that share one tile's terms, and meet in scratch.
struct Split {
  std::int64_t parts = 1;
  std::int64_t terms = 0;  ///< In each.
};

struct Tiling {
  int shape = 0;
  Split split;
  /// The share of the tiles' sums that exist.
  double use = 1;
};

Tiling choose_tiling(const DeviceFacts& facts, const Product& product, bool integers);

/// The kernel that has a thread, or `spread` threads, for each element of dst.
struct Spreading {
  Along order = Along::columns;
  int spread = 1;
  /// Neighbouring threads take neighbouring terms, not elements.
  bool terms_inner = false;
  Split split;
};

Spreading choose_spreading(const DeviceFacts& facts, const Product& product, bool integers);

/// The depthwise kernel. A thread has a quad of channels of a strip of pixels along a line.
struct Strips {
  Extents taps;  ///< The product's terms, with the line's first.
  int stride = 1;
  int quads = 1;   ///< Of a work-group.
  int rounds = 1;  ///< Strips that each of its threads takes in turn.
};

/// Most networks' images are multiples of 7 wide.
constexpr int strip_width(int stride) { return stride == 1 ? 7 : 4; }
/// Work-groups that a multiprocessor's registers hold, by a line's taps and an element's bytes.
constexpr int depthwise_resident(std::int64_t taps, int size) {
  return taps == 3 && size == 2 ? 3 : 2;
}

/// Nothing if the kernel can't take the product's geometry or types.
std::optional<Strips> choose_strips(const DeviceFacts& facts, const Product& product);

/// A chain that the depthwise kernel has inline: a bias for each channel, then a clamp.
struct BiasAndClamp {
  Access bias;
  float low;
  float high;
};

std::optional<BiasAndClamp> find_bias_and_clamp(const ContractionProblem& problem);

/// The kernels take a chain in their arguments if it has at most so many steps and axes.
inline constexpr std::size_t most_steps = 6;
inline constexpr std::size_t most_axes = 7;

/// Where `axes` start in `table`, which gets them if it lacks them.
int share_axes(std::vector<Axis>& table, std::span<const Axis> axes);

/// The product's epilogue with like operands sharing their axes; nothing if it is still too long.
std::optional<Program> compact_epilogue(const ContractionProblem& problem, const Product& product,
                                        Along order);

/// Routines for one product. They are null if its chain is too long.
std::unique_ptr<Routine> tiled_routine(const ContractionProblem& problem, const Product& product,
                                       const Tiling& tiling);
std::unique_ptr<Routine> direct_routine(const ContractionProblem& problem, const Product& product,
                                        const Spreading& spreading);
/// `unaligned` runs the calls whose pointers are not aligned to quads.
std::unique_ptr<Routine> depthwise_routine(const Product& product, const Strips& strips,
                                           const BiasAndClamp& chain,
                                           std::unique_ptr<Routine> unaligned);
Answer plan_peak(const Planner& planner, const PeakProblem& peak);

}  // namespace treadle::detail::gpu::gemm
