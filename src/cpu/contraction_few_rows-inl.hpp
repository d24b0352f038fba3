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
inline constexpr int dot_columns = 4;

template <class T, int Rows>
HWY_NOINLINE void multiply_dot_block(const Tiles& tiles, int row, std::int64_t column) {
  Floats sums[Rows][dot_columns];
  clear(sums);
  const std::byte* columns[dot_columns];
  unrolled<dot_columns>([&](int c) TREADLE_LAMBDA {
    columns[c] = tiles.b + std::min(column + c, tiles.columns - 1) * tiles.panel_step;
  });
  for (const Segment* segment = tiles.segments; segment != tiles.segments + tiles.segment_count;
       ++segment) {
    const auto add = [&](std::int64_t k, const auto& read) TREADLE_LAMBDA {
      Real a[Rows];
      unrolled<Rows>([&](int r) TREADLE_LAMBDA {
        a[r] = read(at_address<float>(tiles.rows[row + r].a + segment->a) + k);
      });
      unrolled<dot_columns>([&](int c) TREADLE_LAMBDA {
        const T* from = reinterpret_cast<const T*>(columns[c] + segment->b) + k;
        __builtin_prefetch(reinterpret_cast<const char*>(from) + dot_columns * tiles.panel_step, 0,
                           2);
        const Real b = read(from);
        unrolled<Rows>([&](int r)
                           TREADLE_LAMBDA { sums[r][c] = hn::MulAdd(a[r].v, b.v, sums[r][c]); });
      });
    };
    const std::int64_t whole = segment->words / lanes * lanes;
    for (std::int64_t k = 0; k < whole; k += lanes) {
      add(k, [](const auto* from) TREADLE_LAMBDA { return load(from); });
    }
    if (const std::int64_t left = segment->words - whole) {
      add(whole, [&](const auto* from) TREADLE_LAMBDA { return load(from, left); });
    }
  }
  unrolled<Rows * dot_columns>([&](int i) TREADLE_LAMBDA {
    if (column + i % dot_columns >= tiles.columns) return;
    const std::int64_t at = tiles.rows[row + i / dot_columns].sums + column + i % dot_columns;
    const float sum = hn::ReduceSum(FloatTag(), sums[i / dot_columns][i % dot_columns]);
    tiles.out[at] = tiles.partial != nullptr ? sum + tiles.partial[at] : sum;
  });
}

template <class T>
void multiply_dots(const Tiles& tiles) {
  for (std::int64_t column = 0; column < tiles.columns; column += dot_columns) {
    for (int row = 0; row < tiles.row_count; row += dot_rows) {
      with_count<dot_rows>(tiles.row_count - row, [&](auto rows) TREADLE_LAMBDA {
        multiply_dot_block<T, decltype(rows)::value>(tiles, row, column);
      });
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
  if (tiles.partial == nullptr) {
    for (const Row& row : rows) std::fill_n(tiles.out + row.sums, tiles.columns, 0.0F);
  }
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
