#pragma once

// From the tensor cores' sums, through the whole chain, to dst: what kernels get as an argument.
//
// Sums leave their registers in chunks, by way of local memory. So the chain's code exists once,
// whatever the tile, and a lane gets neighbouring columns.

#include "gpu/cuda/device.hpp"
#include "gpu/kernels/chain.hpp"
#include "gpu/tile_chain.hpp"

namespace treadle::detail::gpu::tensor {

inline constexpr unsigned all_lanes = 0xffffffff;
/// A lane's share of a chunk.
inline constexpr int chunk_sums = chunk_rows * chunk_columns / 32;

/// How a tensor's elements lie along four neighbouring columns.
enum class Quads : std::uint8_t { aligned, constant, scattered };

/// A step of the chain, or dst.
struct TileStep {
  struct Axes {
    std::uint8_t first;
    std::uint8_t rank;
  };

  std::byte* data;
  Formula formula;
  DType type;
  Quads quads;
  bool same_in_all_rows;
  Axes batch;
  Axes rows;
  Axes columns;
};

struct TileEpilogue {
  static constexpr int max_steps = 16;
  static constexpr int max_axes = 24;

  Lines rows;
  Lines columns;
  bool from_integers;
  bool is_usual;
  int step_count;
  std::int64_t part_bytes;  ///< From one part's dst to the next's.
  TileStep dst;

  // For a usual chain. Three of its steps are repeated where they need no index.
  UsualSteps usual;
  int dst_size;
  SmallAxes dst_rows;
  SmallAxes dst_columns;
  Formula activation;
  TileStep bias;
  TileStep tensor;

  TileStep steps[max_steps];
  FastAxis axes[max_axes];

  TREADLE_DEVICE std::int64_t offset(TileStep::Axes of, int index) const {
    const FastAxis* first = axes + of.first;
    return of.rank == 1 ? index * first->stride : locate({first, of.rank}, index).offset;
  }
};

/// A tile's line as the product counts them; -1 if there is none.
TREADLE_DEVICE int index_of(const Lines& lines, int line) {
  const int run = divide(line, lines.pitch);
  const int within = line - run * lines.pitch;
  return (line < lines.count) & (within < lines.used) ? run * lines.used + within : -1;
}

/// Where a warp's chunks are: each lies so many rows and columns after the one before.
struct ChunkPath {
  int batch;
  int part;
  int first_row;
  int first_column;
  int row_step;
  int column_step;
  int count;
};

/// Calls `visit` with a lane's sums of one chunk. Registers can't be indexed by its number.
template <int Count, class Visit>
TREADLE_DEVICE void with_chunk(const std::uint32_t (&sums)[Count], int chunk, const Visit& visit) {
  unrolled<Count / chunk_sums>([&](int i) {
    if (i == chunk) visit(sums + i * chunk_sums);
  });
}

/// A product's way out. With several parts, tiles go to scratch, and `join` runs the chain.
class Outflow {
 public:
  /// Nothing if the chain is too long for a kernel's arguments.
  static std::optional<Outflow> of(const ContractionProblem& problem, const Product& product,
                                   const TileChain& chain, const Lines& rows, const Lines& columns,
                                   int parts);

  std::size_t scratch_bytes() const { return parts_ > 1 ? parts_ * epilogue_.part_bytes : 0; }
  TileEpilogue bind(const Call& call) const;
  void join(const Call& call) const;

 private:
  TileEpilogue epilogue_{};
  std::vector<Access> tensors_;  // dst, then one for each step.
  int parts_ = 1;
  Program joining_;
};

/// The function of a kernel that may have larger arguments and more local memory than portable
/// ones.
template <class Kernel>
const void* prepare(const Facts& facts) {
  const auto* function = reinterpret_cast<const void*>(&entry<Kernel>);
  allow_all_local_memory(function, facts);
  return function;
}

}  // namespace treadle::detail::gpu::tensor
