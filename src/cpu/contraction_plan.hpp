#pragma once

// How the CPU goes through a product: which kernel, which factors are copied, and in what blocks.

#include "core/product.hpp"
#include "cpu/contraction_kernels.hpp"

namespace treadle::detail::cpu::gemm {

/// The kernels of `ContractionKernels`.
enum class Scheme : std::uint8_t { panels, lanewise, dots };

/// Rows of a that are copied at a time, and the most that are if that ends a block.
inline constexpr int strip_rows = 8 * tile_rows;
inline constexpr int most_strip_rows = strip_rows + tile_rows;

enum class Source : std::uint8_t {
  in_place,
  /// Copied so that each row's or column's terms are contiguous.
  along_terms,
  /// Copied so that each term's rows or columns are contiguous.
  across_terms,
};

struct Machine {
  ContractionKernels kernels;
  std::int64_t cache_bytes;  ///< A core's second level.
  int threads;
};

/// A task takes a block of rows by columns through its chunks of terms. Only the blocks depend on
/// the number of threads, and they change no sum's order.
struct Blocking {
  Scheme scheme = Scheme::panels;
  Word word = Word::f32;
  Source a = Source::in_place;
  Source b = Source::in_place;
  int panel = 1;

  /// A chunk has so many steps of the innermost axis of terms, for so many of the other axes'.
  std::int64_t inner = 1;
  std::int64_t outer = 1;
  std::int64_t chunks = 1;
  /// Tasks that share the chunks of one block. Their sums meet in scratch.
  std::int64_t splits = 1;

  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t row_blocks = 1;
  std::int64_t column_blocks = 1;
};

Word choose_word(const ContractionKernels& kernels, const ContractionProblem& problem);
Packing choose_packing(const ContractionKernels& kernels, const ContractionProblem& problem);

/// For `Scheme::lanewise`, the product's groups must have become its columns.
Blocking choose_blocking(const Machine& machine, const ContractionProblem& problem,
                         const Product& product, Scheme scheme);

Answer plan_contraction(const Planner& planner, const ContractionProblem& problem, Scheme scheme);
Answer plan_peak(const Planner& planner, const PeakProblem& peak);

}  // namespace treadle::detail::cpu::gemm
