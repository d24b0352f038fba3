#pragma once

// What the plans for NVIDIA's tensor cores share. They need no GPU, and are tested without one.
//
// These kernels know a product's two factors as *sides*. Each has *lines*: its rows, or its
// columns. Side 1 is the one along whose lines dst is contiguous, be that a or b.

#include <optional>

#include "core/product.hpp"
#include "gpu/contraction_tiling.hpp"
#include "gpu/divisor.hpp"

namespace treadle::detail::gpu::tensor {

struct Facts {
  int multiprocessors = 1;
  int local_bytes = 0;  ///< The most that a work-group can ask for.
  bool has_wgmma = false;
};

/// What a copy moves at least, and so what factors must be aligned to.
inline constexpr int unit_bytes = 16;
/// A warp puts its sums through the epilogue in chunks of this size.
inline constexpr int chunk_rows = 16;
inline constexpr int chunk_columns = 64;
/// Its local memory for that: a chunk of floats, and an offset for each row.
inline constexpr int chunk_bytes = chunk_rows * (chunk_columns * 4 + 8);
/// The columns of a row that a lane has in the epilogue of the usual chains.
inline constexpr int usual_run = 8;
/// Indices of lines, terms and tiles are of int, with room for a last tile.
inline constexpr std::int64_t index_limit = (std::int64_t{1} << 31) - (1 << 16);

/// The tensor cores' instructions, by the types of side 0 and side 1.
enum class Operands : std::uint8_t {
  bf16,
  f16,
  tf32,
  s8_s8,
  s8_u8,
  u8_s8,
  u8_u8,
  e4m3_e4m3,
  e4m3_e5m2,
  e5m2_e4m3,
  e5m2_e5m2,
};

constexpr bool is_fp8(Operands operands) { return operands >= Operands::e4m3_e4m3; }

constexpr int element_bytes(Operands operands) {
  return operands < Operands::tf32 ? 2 : operands == Operands::tf32 ? 4 : 1;
}

/// Nothing if tensor cores don't multiply these types, or `math` forbids it.
std::optional<Operands> operands_of(DType first, DType second, MathMode math);

/// Whether a is side 1.
inline bool is_swapped(const Product& product) { return product.along() == Along::rows; }

inline double multiplications(const Product& product) {
  return static_cast<double>(count(product.batch)) * count(product.rows) * product.columns.size *
         count(product.terms);
}

/// The product's instruction. It must have no `tensor_obstacle`.
Operands operands_of(const ContractionProblem& problem, const Product& product);

inline constexpr const char* strict_f32 =
    "tensor cores would round f32 to tf32, which `math` does not allow";

/// Why no tensor-core kernel can take the product; null if one can.
const char* tensor_obstacle(const ContractionProblem& problem, const Product& product);

/// A side's lines as tiles count them. Of every `pitch`, only the first `used` exist.
struct Lines {
  Lines() = default;
  Lines(std::int64_t runs, std::int64_t pitch, std::int64_t used)
      : count(static_cast<int>(runs * pitch)), used(static_cast<int>(used)), pitch(pitch) {}
  explicit Lines(std::int64_t count) : Lines(1, count, count) {}

  int count = 0;
  int used = 0;
  Divisor<int> pitch{1};
};

/// Work-groups that share a tile's steps along the terms, and meet in scratch.
struct Parts {
  int count = 1;
  int steps = 0;  ///< In each but the last.
};

/// At most `wanted` parts, each a multiple of `unit` steps.
Parts cut_into_parts(std::int64_t steps, std::int64_t wanted, int unit = 1);

/// The most parts whose sums take no more room than the problem's tensors do.
std::int64_t most_parts(const ContractionProblem& problem, const Product& product);

/// The kernel of `mma.sync`, whose four warps each have this many rows and columns.
inline constexpr int warp_lines = 64;
/// The bytes of each line that it holds at a step.
inline constexpr int mma_step_bytes = 64;

struct MmaTiling {
  std::array<int, 2> warps{};  ///< Along each side.
  Parts parts;
};

MmaTiling choose_mma_tiling(const Facts& facts, const ContractionProblem& problem,
                            const Product& product);

/// How that kernel copies a factor whose first element is aligned.
enum class Fetch : std::uint8_t { units_of_terms, units_of_lines, elements };

Fetch fetch_of_a(const Product& product);
Fetch fetch_of_b(const Product& product);

}  // namespace treadle::detail::gpu::tensor
