// Kernels for so few rows that reading b is all the work. They read it in place, in its own order.

#if defined(TREADLE_CPU_CONTRACTION_FEW_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_CONTRACTION_FEW_ROWS_INL
#undef TREADLE_CPU_CONTRACTION_FEW_ROWS_INL
#else
#define TREADLE_CPU_CONTRACTION_FEW_ROWS_INL
#endif

#include <span>

#include "cpu/contraction_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::gemm::HWY_NAMESPACE {

inline constexpr int dot_rows = 3;
inline constexpr int dot_columns = is_avx512 ? 8 : 4;

/// A tile's columns over some terms, which stay in the first-level cache while the rows pass.
struct Piece {
  std::int64_t a;
  std::uintptr_t b;
  std::int64_t column_step;
  std::int64_t terms;
  float* out;
  std::int32_t masks[dot_columns];  ///< Of the columns that count.
  // With each vector of terms, a tile asks for an address in so many columns, and steps on.
  std::uintptr_t wanted;
  std::int64_t streams;
  std::int64_t step;
  std::int64_t skipped;  ///< It doesn't ask at a term that has any of these bits.
};

template <class T, int Rows>
HWY_NOINLINE void multiply_dot_tile(const Piece& piece, const Row* rows) {
  Floats sums[Rows][dot_columns];
  clear(sums);
  // An address for each row and column would not fit the registers, so these are opaque.
  std::uintptr_t a[Rows];
  std::uintptr_t b[dot_columns / 4];
  unrolled<Rows>([&](int r) TREADLE_LAMBDA { a[r] = opaque(rows[r].a + piece.a); });
  unrolled<dot_columns / 4>([&](int i)
                                TREADLE_LAMBDA { b[i] = piece.b + 4 * i * piece.column_step; });
  const std::uintptr_t steps[] = {0, opaque(piece.column_step), 2 * steps[1], opaque(3 * steps[1])};
  const auto add = [&](std::int64_t k, const auto& read) TREADLE_LAMBDA {
    Real x[Rows];
    unrolled<Rows>([&](int r) TREADLE_LAMBDA { x[r] = read(at_address<float>(a[r]) + k); });
    unrolled<dot_columns>([&](int c) TREADLE_LAMBDA {
      const Floats y = in_register(read(at_address<T>(b[c / 4] + steps[c % 4])).v);
      unrolled<Rows>([&](int r) TREADLE_LAMBDA { sums[r][c] = hn::MulAdd(x[r].v, y, sums[r][c]); });
      if (c % 4 == 3) b[c / 4] = opaque(b[c / 4] + lanes * sizeof(T));
    });
  };
  const std::int64_t whole = piece.terms & -lanes;
  std::uintptr_t wanted = piece.wanted;
  for (std::int64_t k = 0; k < whole; k += lanes, wanted += piece.step) {
    if ((k & piece.skipped) == 0) {
      std::uintptr_t address = wanted;
      std::int64_t left = piece.streams;
      do {
        __builtin_prefetch(at_address<void>(address), 0, 2);
        address += steps[1];
      } while (--left != 0);
    }
    add(k, [](const auto* from) TREADLE_LAMBDA { return load(from); });
  }
  if (const std::int64_t left = piece.terms - whole) {
    add(whole, [&](const auto* from) TREADLE_LAMBDA { return load(from, left); });
  }
  unrolled<Rows>([&](int r) TREADLE_LAMBDA {
    float* out = piece.out + rows[r].sums;
    unrolled<dot_columns / 4>([&](int i) TREADLE_LAMBDA {
      const hn::Full128<float> tag;
      const auto mask =
          hn::BitCast(tag, hn::LoadU(hn::Full128<std::int32_t>(), piece.masks + 4 * i));
      const auto sum = hn::And(mask, sum_lanes(sums[r] + 4 * i));
      hn::StoreU(hn::Add(hn::LoadU(tag, out + 4 * i), sum), tag, out + 4 * i);
    });
  });
}

/// The tiles share out the asking for the piece at `next`, so that memory is busy all the time.
template <class T>
TREADLE_MATH void multiply_piece(Piece& piece, std::span<const Row> rows, std::uintptr_t next) {
  const int tiles = (static_cast<int>(rows.size()) + dot_rows - 1) / dot_rows;
  const int parts = std::max(tiles / dot_columns, 1);
  piece.streams = (dot_columns + tiles - 1) / tiles;
  piece.step = (lanes * sizeof(T) + parts - 1) / parts;
  // A lone tile has so little to do that asking twice for a line would slow it.
  piece.skipped = tiles == 1 ? cache_line / sizeof(T) - 1 : 0;
#if HWY_TARGET == HWY_AVX3
  // With less still, the processor follows eight columns faster once it has their first lines.
  // Intel's does so only where each load is a whole line.
  if (rows.size() < dot_rows && (sizeof(T) == 4 || __builtin_cpu_is("amd"))) piece.skipped = -1;
#endif
  for (int tile = 0, part = 0; tile < tiles; ++tile) {
    piece.wanted = next + part * piece.step * (piece.terms / lanes);
    if (++part == parts) {
      part = 0;
      if ((tile + 1) * piece.streams < dot_columns * parts)
        next += piece.streams * piece.column_step;
    }
    with_count<dot_rows>(std::ssize(rows) - tile * dot_rows, [&](auto height) TREADLE_LAMBDA {
      multiply_dot_tile<T, decltype(height)::value>(piece, &rows[tile * dot_rows]);
    });
  }
}

template <class T>
void multiply_dots(const Tiles& tiles) {
  const std::span segments(tiles.segments, tiles.segment_count);
  // The last tile overlaps the one before. Fewer columns than a tile's go one at a time.
  const int width = tiles.columns < dot_columns ? 1 : dot_columns;
  for (std::int64_t done = 0; done < tiles.columns; done += width) {
    const std::int64_t column = std::min(done, tiles.columns - width);
    const auto b = reinterpret_cast<std::uintptr_t>(tiles.b) + column * tiles.panel_step;
    Piece piece{};
    piece.column_step = width == 1 ? 0 : tiles.panel_step;
    piece.out = tiles.out + (width == 1 ? 0 : column);
    std::fill(piece.masks + (width == 1 ? done : done - column),
              piece.masks + (width == 1 ? done + 1 : width), -1);
    for (std::size_t i = 0; i < segments.size(); ++i) {
      piece.a = segments[i].a;
      piece.b = b + segments[i].b;
      piece.terms = segments[i].words;
      multiply_piece<T>(piece, tiles.rows_of_segments[i],
                        i + 1 < segments.size() ? b + segments[i + 1].b
                                                : b + width * tiles.panel_step + segments[0].b);
    }
  }
}

/// Lines of b that are read side by side. A set of the first-level cache has room for as many.
inline constexpr int swept_lines = 8;

/// Adds `count` terms to the sums of some columns. One vector may reach past them.
template <class T, int Rows, int Vectors>
TREADLE_MATH void sweep_tile(const Tiles& tiles, const Row* rows, std::int64_t a, const T* b,
                             std::int64_t count, std::int64_t column) {
  const std::int64_t left = Vectors == 1 ? tiles.columns - column : lanes;
  const std::int64_t pitch = tiles.b_step / static_cast<int>(sizeof(T));
  float* out[Rows];
  const float* terms[Rows];
  Floats sums[Rows][Vectors];
  unrolled<Rows>([&](int r) TREADLE_LAMBDA {
    out[r] = tiles.out + rows[r].sums + column;
    terms[r] = at_address<float>(rows[r].a + a);
    unrolled<Vectors>([&](int v) TREADLE_LAMBDA { sums[r][v] = load(out[r] + v * lanes).v; });
  });
  b += column;
  for (std::int64_t k = 0; k < count; ++k, b += pitch) {
    Real x[Rows];
    unrolled<Rows>([&](int r) TREADLE_LAMBDA { x[r] = terms[r][k]; });
    unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
      if (v * lanes * sizeof(T) % cache_line == 0) {
        __builtin_prefetch(b + v * lanes + swept_lines * pitch, 0, 2);
      }
      const Real y = load(b + v * lanes, left);
      unrolled<Rows>([&](int r)
                         TREADLE_LAMBDA { sums[r][v] = hn::MulAdd(x[r].v, y.v, sums[r][v]); });
    });
  }
  unrolled<Rows * Vectors>([&](int i) TREADLE_LAMBDA {
    Real(sums[i / Vectors][i % Vectors]).store(out[i / Vectors] + i % Vectors * lanes);
  });
}

template <class T>
void multiply_sweeps(const Tiles& tiles) {
  constexpr int vectors = 4;
  const std::span rows(tiles.rows, tiles.row_count);
  for (const Segment& segment : std::span(tiles.segments, tiles.segment_count)) {
    for (std::int64_t k = 0; k < segment.words; k += swept_lines) {
      const std::int64_t count = std::min<std::int64_t>(segment.words - k, swept_lines);
      const std::int64_t a = segment.a + k * word_bytes;
      const auto* b = reinterpret_cast<const T*>(tiles.b + segment.b + k * tiles.b_step);
      std::int64_t column = 0;
      for (; column + vectors * lanes <= tiles.columns; column += vectors * lanes) {
        for (int row = 0; row < tiles.row_count; row += dot_rows) {
          with_count<dot_rows>(tiles.row_count - row, [&](auto height) TREADLE_LAMBDA {
            sweep_tile<T, decltype(height)::value, vectors>(tiles, &rows[row], a, b, count, column);
          });
        }
      }
      for (; column < tiles.columns; column += lanes) {
        for (const Row& row : rows) sweep_tile<T, 1, 1>(tiles, &row, a, b, count, column);
      }
    }
  }
}

}  // namespace treadle::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
