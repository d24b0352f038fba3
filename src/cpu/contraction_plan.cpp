#include "cpu/contraction_plan.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/summation.hpp"
#include "cpu/contraction_slide_plan.hpp"

namespace treadle::detail::cpu::gemm {
namespace {

/// A chunk is long enough to hide a tile's loads and stores, and a tile's rows of it stay in the
/// first-level cache.
constexpr std::int64_t least_chunk_words = 256;
constexpr std::int64_t most_chunk_words = 640;
/// These bound a thread's buffers.
constexpr std::int64_t most_rows = 12 * strip_rows;
constexpr std::int64_t most_columns = 512;
/// Runs of terms that are shorter cost more to start than to do.
constexpr std::int64_t short_run = 8;

bool is_signed_byte(const Product& product, const Blocking& blocking) {
  return blocking.word == Word::byte_quad && product.a.type == DType::s8;
}

/// Skipping takes the rows kind by kind, which pays if most kinds fill their tiles.
bool skips_padding(const Product& product, const Blocking& blocking) {
  if (product.bounds.guards == 0 || blocking.has_few_rows()) return false;
  const Extent& inner = product.terms[0];
  const int per_word = terms_in(blocking.word);
  if (inner.position != 0) return per_word == 1 && product.rows[0].size >= 2 * tile_rows;
  // A third of a 4x4 image's taps are padding, which makes up for short tiles if those are narrow.
  const std::int64_t taps = count(std::span(product.terms).subspan(1));
  const bool gains_early = taps == 9 && per_word == 1 && blocking.panel <= 16;
  // A word must not have terms of two taps. Signed bytes cost one more row for each kind.
  return inner.size % per_word == 0 && !is_signed_byte(product, blocking) &&
         count(product.rows) >= (gains_early ? 16 : 4 * taps);
}

/// A small image has too few rows of each kind to fill a tile. Going tap by tap stores the sums
/// more often, which many channels repay.
bool goes_by_taps(const Product& product, const Blocking& blocking) {
  const Extent& inner = product.terms[0];
  const bool has_apart_taps =
      product.packing.columns > 0 || std::abs(product.terms[1].b) > std::abs(inner.b);
  return product.bounds.guards != 0 && blocking.scheme == Scheme::panels &&
         blocking.word == Word::f32 && inner.position == 0 && inner.size >= 128 && has_apart_taps &&
         count(product.terms) <= 27 * inner.size && count(product.rows) <= 128;
}

/// Whether a kernel can read each term of a from a cache line of its own.
bool reads_across(const Machine& machine, const Product& product, const Blocking& blocking) {
  if (product.rows[0].a < 1 || product.rows[0].a > 2) return false;
  // Lines that are a power of two apart share few of the cache's sets. Taps share their lines.
  const auto step = static_cast<std::uint64_t>(product.terms[0].a) * word_bytes;
  const std::int64_t lines = blocking.inner * (product.rows[0].position == 0 ? blocking.outer : 1);
  return static_cast<std::int64_t>(step & (0 - step)) <= machine.cache_bytes / 2 / lines;
}

bool dots_read_in_place(const Product& product) {
  return product.a.type == DType::f32 && product.terms[0].a == 1 && product.terms[0].position == 0;
}

/// So many terms of a tile's columns fill two thirds of the first-level cache. It has 48 KiB where
/// the second has over 1 MiB.
std::int64_t longest_piece(const Machine& machine) {
  return machine.kernels.lanes > 8 && machine.cache_bytes <= 1 << 20 ? 640 : 1024;
}

Source source_of_a(const Machine& machine, const Product& product, const Blocking& blocking) {
  const Extent& inner = product.terms[0];
  if (blocking.scheme == Scheme::dots && dots_read_in_place(product)) return Source::in_place;
  if (blocking.has_few_rows() || is_signed_byte(product, blocking)) {
    return Source::along_terms;
  }
  const int per_word = terms_in(blocking.word);
  const bool fits = (blocking.word == Word::f32 ? product.a.type == DType::f32
                                                : blocking.word != Word::s16_pair) &&
                    (product.bounds.guards == 0 || blocking.skips_padding);
  // Few channels make a long run together with the taps beside them.
  const bool joins = product.terms[1].a == inner.size || product.terms[1].size == 1;
  const bool is_dense = inner.a == 1 || (inner.size == 1 && joins);
  if (fits && is_dense && inner.size % per_word == 0 && (inner.size > per_word || joins)) {
    return Source::in_place;
  }
  if (fits && per_word == 1 && reads_across(machine, product, blocking)) return Source::in_place;
  const Extent& row = product.rows[0];
  const bool along = inner.a == 1 ? inner.size * (joins ? product.terms[1].size : 1) >=
                                        std::min(row.size, short_run)
                                  : row.a != 1 && inner.size >= row.size;
  return along ? Source::along_terms : Source::across_terms;
}

/// With so few rows, reading b is all the work, and a plain b is best read a few whole lines at a
/// time.
bool streams_b(const Product& product, const Blocking& blocking) {
  return blocking.scheme == Scheme::panels && count(product.rows) <= 2 * tile_rows &&
         product.packing.columns == 0 && product.columns.b == 1 && product.columns.size >= 256;
}

/// Whether b has all the taps of a channel together, and then those of the next.
bool has_dense_taps(const Product& product) {
  Extents axes = product.terms;
  std::ranges::sort(axes, {}, [](const Extent& axis) { return std::abs(axis.b); });
  std::int64_t step = 1;
  for (const Extent& axis : axes) {
    if (axis.size > 1 && std::abs(axis.b) != step) return false;
    step *= axis.size;
  }
  return product.terms[0].b * product.terms[0].size == step;
}

Source source_of_b(const Machine& machine, const Product& product, const Blocking& blocking) {
  if (blocking.has_few_rows()) return Source::in_place;
  if (blocking.word == Word::f32 && product.b.type == DType::f32 && product.columns.b == 1 &&
      product.packing.columns == 0) {
    const std::int64_t columns = product.columns.size;
    const bool is_narrow = product.terms[0].b == columns && columns <= 2 * blocking.panel;
    if (columns % machine.kernels.lanes == 0 && is_narrow) return Source::in_place;
  }
  if (product.packing.columns > 0) {
    const bool fits =
        blocking.word == Word::f32 ? product.b.type == DType::f32 : blocking.word != Word::s16_pair;
    return fits ? Source::in_place : Source::across_terms;
  }
  const bool along =
      product.terms[0].b == 1 || (product.b.type == DType::f32 && has_dense_taps(product) &&
                                  blocking.outer * product.terms[0].size == count(product.terms));
  return along && product.columns.b != 1 ? Source::along_terms : Source::across_terms;
}

/// It takes many rows to make up for arranging b, and many terms for adding up the quads.
bool takes_quads(const Machine& machine, const Product& product, const Blocking& blocking) {
  const Extent& inner = product.terms[0];
  const bool is_dense =
      blocking.a == Source::in_place ? inner.a == 1 : blocking.a == Source::along_terms;
  return blocking.scheme == Scheme::panels && blocking.word == Word::f32 && is_dense &&
         product.columns.size <= machine.kernels.widest_quads &&
         blocking.panel == machine.kernels.lanes && inner.size % quad == 0 && inner.position == 0 &&
         !product.is_bias_gradient() && count(product.rows) >= strip_rows &&
         count(product.terms) >= 2 * product.columns.size;
}

void choose_chunks(const Machine& machine, const Product& product, Blocking& blocking) {
  const std::int64_t terms = count(product.terms);
  if (terms == 0) return;
  const std::int64_t width = round_up(product.columns.size, blocking.panel);
  // AVX-512's tiles take twice as long to load and store, and their processors have larger caches.
  const int factor = machine.kernels.lanes > 8 && product.terms[0].a == 1 ? 2 : 1;
  std::int64_t most =
      terms_in(blocking.word) * std::clamp(machine.cache_bytes / 2 / word_bytes / width,
                                           factor * least_chunk_words, factor * most_chunk_words);
  // Storing and loading sums takes the pipes that s16 is short of, so it stretches to one chunk.
  if (blocking.word == Word::s16_pair && terms <= most + most / 4) most = 2 * terms;
  if (blocking.has_few_rows()) most = 4096;
  if (blocking.scheme == Scheme::dots) {
    // The rows stay in the second-level cache while the columns pass.
    const std::int64_t rows = count(product.rows);
    if (dots_read_in_place(product)) {
      most = std::clamp<std::int64_t>(machine.cache_bytes / 2 / word_bytes / rows, 1024, 8192);
    }
    blocking.piece = rows > 3 ? longest_piece(machine) : most;
  }
  if (streams_b(product, blocking)) most = count(product.rows) > 2 ? 32 : 16;
  if (product.is_bias_gradient()) most = longest_safe_run;
  const std::int64_t inner = product.terms[0].size;
  const std::int64_t outer = terms / inner;
  constexpr std::int64_t unit = 16;
  // Where b's taps lie closer together than its channels, a chunk takes all that share a line.
  const bool taps_first = product.packing.columns == 0 && product.terms[1].size > 1 &&
                          std::abs(product.terms[1].b) < std::abs(product.terms[0].b);
  const std::int64_t most_inner = taps_first ? round_up(divide_up(most, outer), unit) : most;
  if (taps_first && outer <= most / 4) most = most_inner * outer;
  blocking.inner = even_part(inner, most_inner, unit);
  const std::int64_t padded = round_up(blocking.inner, terms_in(blocking.word));
  blocking.outer =
      blocking.by_taps ? 1 : even_part(outer, std::max<std::int64_t>(most / padded, 1));
  // Whole lines of taps keep their runs together.
  if (const std::int64_t line = product.terms[1].size; blocking.outer > line) {
    blocking.outer = blocking.outer / line * line;
  }
  blocking.chunks = divide_up(inner, blocking.inner) * divide_up(outer, blocking.outer);
}

/// Few sums of many terms, as in the gradient of weights, would keep few threads busy.
void choose_splits(const Product& product, Blocking& blocking) {
  constexpr std::int64_t enough_tasks = 32;
  constexpr std::int64_t least_chunks = 4;
  // Taps differ in their rows, so their splits would be uneven.
  if (is_integer(blocking.word) || (blocking.by_taps && product.columns.size >= 128)) return;
  const std::int64_t rows = count(product.rows);
  const std::int64_t blocks =
      count(product.batch) * divide_up(rows, 2 * strip_rows) * divide_up(product.columns.size, 128);
  // The partial sums are to be a small part of what the factors hold.
  const std::int64_t affordable =
      count(product.terms) / 8 / std::min(rows, round_up(product.columns.size, 16));
  const std::int64_t splits =
      std::min({enough_tasks / blocks, blocking.chunks / least_chunks, affordable});
  blocking.splits = std::max<std::int64_t>(splits, 1);
}

void choose_wishes(const Machine& machine, const ContractionProblem& problem,
                   const Product& product, Blocking& blocking) {
  if (!blocking.has_panels() || blocking.word == Word::s16_pair || streams_b(product, blocking)) {
    return;
  }
  const auto is_large = [&](int slot) { return slot >= 0 && problem.desc(slot).bytes() > 65536; };
  blocking.wishes_a = is_large(product.a.slot);
  // Two tiles of rows leave no time to ask in. Many make up for the first one's wait, and have
  // better use for the cache. A block's part of long lines would fall into few of its sets.
  const std::int64_t rows = count(product.rows);
  const bool has_long_lines =
      product.packing.columns == 0 && product.columns.b == 1 && product.terms[0].b > most_columns;
  blocking.wishes_b = is_large(product.b.slot) && rows > 2 * tile_rows &&
                      rows <= machine.cache_bytes / 1024 && !has_long_lines;
}

void choose_blocks(const Machine& machine, const Product& product, Blocking& blocking) {
  const std::int64_t rows = count(product.rows);
  const std::int64_t columns = product.columns.size;
  const std::int64_t others = count(product.batch) * blocking.splits;
  const std::int64_t chunk_bytes =
      divide_up(blocking.inner * blocking.outer, terms_in(blocking.word)) * word_bytes;
  // b's block stays in the second-level cache while the rows pass, and the next may join it.
  // Nobody asks for a thread's first block, so that is small if a costs nothing to read again.
  const bool is_a_near =
      blocking.a == Source::in_place && blocking.b == Source::in_place && rows <= 2 * strip_rows;
  const int sixteenths = !blocking.wishes_b ? 10 : is_a_near ? 2 : 5;
  std::int64_t widest = std::min(machine.cache_bytes * sixteenths / 16 / chunk_bytes, most_columns);
  if (blocking.scheme == Scheme::dots) widest = most_columns;
  if (streams_b(product, blocking)) widest = 4 * most_columns;
  if (blocking.scheme == Scheme::sweeps) {
    widest = std::max<std::int64_t>(4096 / rows, most_columns);  // Sums in the first-level cache.
  }
  const int unit = blocking.tile_height();
  const std::int64_t tiles = std::max<std::int64_t>(rows / unit, 1);
  const std::int64_t panels = divide_up(columns, blocking.panel);
  const std::int64_t fewest = divide_up(panels, std::max<std::int64_t>(widest / blocking.panel, 1));

  // Times are in those of one sum. Fetching a row costs as much as a few more columns.
  const double row_cost = blocking.a == Source::in_place ? 3 : 10;
  const double column_cost = blocking.has_few_rows() ? 40 : blocking.b == Source::in_place ? 4 : 12;
  const double start_cost = 4e4 * blocking.splits / (1.0 + count(product.terms));
  double best = std::numeric_limits<double>::infinity();
  for (std::int64_t across = fewest; across <= std::min(panels, fewest + 2 * machine.threads);
       ++across) {
    const std::int64_t width = divide_up(panels, across) * blocking.panel;
    // Sums that wait to be transposed share the cache too.
    const std::int64_t tallest =
        blocking.by_rows && blocking.chunks == 1 && blocking.b == Source::in_place
            ? std::clamp<std::int64_t>(machine.cache_bytes / 4 / word_bytes / width, 2 * strip_rows,
                                       most_rows)
            : most_rows;
    for (const int rounds : {0, 1, 2, 4, 8}) {
      const std::int64_t down =
          std::max(divide_up(rows, tallest), divide_up(rounds * machine.threads, others * across));
      const std::int64_t height = divide_up(tiles, down) * unit;
      const std::int64_t tasks =
          others * divide_up(tiles * unit, height) * divide_up(columns, width);
      const double task = (std::min(height, rows) + column_cost) * (width + row_cost) + start_cost;
      // Threads never run alike, so the last of them ends a part of a task late.
      const double late = tasks > 1 && machine.threads > 1 ? 0.2 * task + 2 * start_cost : 0;
      const double time = divide_up(tasks, machine.threads) * task + late;
      if (time >= best) continue;
      best = time;
      blocking.rows = height;
      blocking.columns = width;
    }
  }
  // The last block takes a rest of less than a tile.
  blocking.row_blocks = divide_up(tiles, blocking.rows / unit);
  blocking.column_blocks = divide_up(columns, blocking.columns);
}

/// A 1x1 convolution of large images with channels first, whose weights are best its rows.
bool multiplies_planes(const ContractionProblem& problem) {
  if (problem.form == ContractionProblem::Form::matmul) return false;
  const TensorDesc& a = problem.desc(problem.a.slot);
  const TensorDesc& dst = problem.desc(problem.dst);
  const std::int64_t channels = problem.groups * problem.a_channels() * problem.other_channels();
  return a.rank() == dst.rank() && problem.desc(problem.b.slot).elements() == channels &&
         std::ranges::all_of(problem.window,
                             [](const Slide& s) { return s.stride == 1 && s.padding == 0; }) &&
         std::min(a.strides()[1], dst.strides()[1]) >= 2 * strip_rows;
}

}  // namespace

Word choose_word(const ContractionKernels& kernels, const ContractionProblem& problem) {
  const DType a = problem.desc(problem.a.slot).dtype();
  const DType b = problem.desc(problem.b.slot).dtype();
  if (problem.is_integer()) {
    const bool are_bytes = a != DType::s32 && b == DType::s8 && problem.b.zero_point < 0;
    return are_bytes && kernels.has_byte_quad ? Word::byte_quad : Word::s16_pair;
  }
  return a == DType::bf16 && b == DType::bf16 && kernels.has_bf16_pair ? Word::bf16_pair
                                                                       : Word::f32;
}

std::int64_t most_few_rows(const Machine& machine, const Product& product, Scheme scheme) {
  constexpr std::int64_t least = 16;
  const int lanes = machine.kernels.lanes;
  if (scheme != Scheme::dots || !dots_read_in_place(product) || product.b.type != DType::f32 ||
      product.columns.b % lanes != 0 || product.rows[0].a % lanes != 0) {
    return least;
  }
  // With AVX-512 and large caches the main kernel soon wins, unless there is padding to leave out.
  if (lanes > 8 && machine.cache_bytes > 1 << 20 && product.bounds.guards == 0) return 28;
  // Adding up a sum's lanes takes as long as 3.5 vectors of terms, and transposing b as 10 rows.
  const std::int64_t piece = std::min(product.terms[0].size, longest_piece(machine));
  return std::clamp<std::int64_t>(3 * piece / lanes, least, most_dot_rows);
}

bool gains_by_turning(const ContractionKernels& kernels, const Product& product) {
  const Extent& row = product.rows[0];
  const bool by_rows = product.along() == Along::rows;
  if (count(product.terms) != product.terms[0].size || (product.terms[0].b != 1 && !by_rows) ||
      (row.size < strip_rows && count(product.rows) > row.size)) {
    return false;
  }
  // The times, for each term, are in those of one product. Turned, b is read in place and a is
  // copied. One way or the other, the sums may have to be transposed.
  const double rows = row.size;
  const double columns = product.columns.size;
  const double terms = 1.0 + count(product.terms);
  const double transpose = kernels.lanes * 0.8;
  const double of_sums = 3 * transpose * rows * columns / terms;
  const double as_it_is = rows * round_up(product.columns.size, kernels.lanes) +
                          transpose * columns + (by_rows ? of_sums : 0);
  const double turned = columns * round_up(row.size, kernels.lanes) +
                        transpose * rows * divide_up(product.columns.size, most_rows) +
                        (by_rows ? 0 : of_sums);
  return turned < as_it_is;
}

Packing choose_packing(const ContractionKernels& kernels, const ContractionProblem& problem) {
  const int terms = terms_in(choose_word(kernels, problem));
  // Padding a few channels to whole words would keep their taps apart.
  const bool pads_few = problem.a_channels() < short_run && problem.a_channels() % terms != 0;
  if (problem.is_depthwise() || pads_few || choose_spread(kernels, problem)) return {};
  if (problem.form == ContractionProblem::Form::matmul &&
      2 * problem.other_channels() <= kernels.lanes) {
    return {};  // The kernel of dot products takes these as its rows.
  }
  if (terms == 1 && !problem.is_integer() && multiplies_planes(problem)) return {0, short_run};
  const std::int64_t columns =
      std::clamp<std::int64_t>(problem.other_channels(), 1, kernels.widest_panel);
  return {static_cast<int>(round_up(columns, kernels.lanes)), terms};
}

ContractionKernels::Multiply kernel_of(const Machine& machine, const Product& product,
                                       const Blocking& blocking) {
  if (blocking.scheme == Scheme::amx) return amx_kernels(machine.target, blocking.word).multiply;
  const ContractionKernels& kernels = machine.kernels;
  if (blocking.in_quads) return kernels.quads;
  return blocking.has_few_rows() ? kernels.few_rows(product.b.type, blocking.scheme == Scheme::dots)
                                 : kernels.panels(blocking.word);
}

Blocking choose_blocking(const Machine& machine, const ContractionProblem& problem,
                         const Product& product, Scheme scheme) {
  Blocking blocking{.scheme = scheme};
  if (blocking.has_panels() && !product.is_bias_gradient()) {
    blocking.word = choose_word(machine.kernels, problem);
  }
  blocking.by_rows = product.along() == Along::rows;
  const std::int64_t vectors = round_up(product.columns.size, machine.kernels.lanes);
  blocking.panel = product.packing.columns > 0
                       ? product.packing.columns
                       : static_cast<int>(std::min<std::int64_t>(
                             vectors, scheme == Scheme::dots     ? 16
                                      : scheme == Scheme::sweeps ? 4 * machine.kernels.lanes
                                                                 : machine.kernels.widest_panel));
  blocking.by_taps = goes_by_taps(product, blocking);
  blocking.skips_padding = blocking.by_taps || skips_padding(product, blocking);
  choose_chunks(machine, product, blocking);
  blocking.a = source_of_a(machine, product, blocking);
  blocking.b = source_of_b(machine, product, blocking);
  blocking.in_quads = takes_quads(machine, product, blocking);
  if (blocking.in_quads && blocking.b == Source::in_place) blocking.b = Source::across_terms;
  choose_wishes(machine, problem, product, blocking);
  choose_splits(product, blocking);
  choose_blocks(machine, product, blocking);
  return blocking;
}

}  // namespace treadle::detail::cpu::gemm
