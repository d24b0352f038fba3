#pragma once

// How the CPU goes through a product: which kernel, which factors are copied, and in what blocks.

#include "core/product.hpp"
#include "cpu/contraction_amx_kernels.hpp"
#include "cpu/cursor.hpp"
#include "cpu/device.hpp"
#include "math/rounding_up.hpp"

namespace treadle::detail::cpu::gemm {

/// The kernels of `ContractionKernels`, and AMX's, which reads the same panels.
enum class Scheme : std::uint8_t { panels, amx, dots, sweeps, slides };

/// The most rows that a kernel takes in one call, and that are copied at a time.
inline constexpr int strip_rows = tallest_tile * tile_rows;

/// The kernel of dot products takes so many, if it reads them in place.
inline constexpr int most_dot_rows = 128;

/// The size of the fewest equal parts of at most about `most`.
inline std::int64_t even_part(std::int64_t whole, std::int64_t most, std::int64_t unit = 1) {
  return std::min(whole, round_up(divide_up(whole, divide_up(whole, most)), unit));
}

/// A pitch for so many words that spreads the lines over all sets of a cache.
inline std::int64_t odd_lines(std::int64_t words) {
  constexpr int line_words = cache_line / word_bytes;
  return (divide_up(words, line_words) | 1) * line_words;
}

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
  std::int64_t target;  ///< Highway's.
};

inline Machine machine_of(const CpuDevice& device) {
  return {device.contraction, device.core_cache_bytes, device.threads.count(), device.target};
}

/// A task takes a block of rows by columns through its chunks of terms. Only the blocks depend on
/// the number of threads, and they change no sum's order.
struct Blocking {
  Scheme scheme = Scheme::panels;
  Word word = Word::f32;
  Source a = Source::in_place;
  Source b = Source::in_place;
  int panel = 1;
  /// Kernels leave out the terms that lie outside a. Otherwise a copy of a has zeros for them.
  bool skips_padding = false;
  /// It skips padding, and a chunk has one tap, so that all rows which meet that share their tiles.
  bool by_taps = false;
  /// The kernel is `quads`, and b's copy is arranged for it.
  bool in_quads = false;
  /// Neighbours in dst are rows, so a block's sums are transposed.
  bool by_rows = false;
  /// Kernels ask for what comes next of these factors.
  bool wishes_a = false;
  bool wishes_b = false;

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

  /// The most terms of a segment of dot products.
  std::int64_t piece = 1;

  int tile_height() const { return scheme == Scheme::amx ? amx_block : tile_rows; }
  int strip() const {
    if (scheme == Scheme::amx) return a == Source::across_terms ? amx_block : 2 * amx_block;
    return scheme == Scheme::dots && a == Source::in_place ? most_dot_rows : strip_rows;
  }
  bool has_panels() const { return scheme == Scheme::panels || scheme == Scheme::amx; }
  bool has_few_rows() const { return scheme == Scheme::dots || scheme == Scheme::sweeps; }
};

/// The most rows for which a kernel that reads b in place beats the main one and its copies.
std::int64_t most_few_rows(const Machine& machine, const Product& product, Scheme scheme);

/// Whether the main kernel does better with the rows and columns of a plain product exchanged.
bool gains_by_turning(const ContractionKernels& kernels, const Product& product);

Word choose_word(const ContractionKernels& kernels, const ContractionProblem& problem);
Packing choose_packing(const ContractionKernels& kernels, const ContractionProblem& problem);

Blocking choose_blocking(const Machine& machine, const ContractionProblem& problem,
                         const Product& product, Scheme scheme);

ContractionKernels::Multiply kernel_of(const Machine& machine, const Product& product,
                                       const Blocking& blocking);

/// The routine of any scheme but `slides`.
std::unique_ptr<Routine> blocked_routine(const CpuDevice& device, const ContractionProblem& problem,
                                         const std::vector<Product>& products, Scheme scheme);

Answer plan_peak(const Planner& planner, const PeakProblem& peak);
Answer plan_amx_peak(const Planner& planner, const PeakProblem& peak);

}  // namespace treadle::detail::cpu::gemm
