// The main kernel for few columns. A column has four lanes, one for each of four terms, so that a
// load from a feeds as many multiplications as in a wide tile, and no lane idles.

#if defined(TREADLE_CPU_CONTRACTION_QUADS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_CONTRACTION_QUADS_INL
#undef TREADLE_CPU_CONTRACTION_QUADS_INL
#else
#define TREADLE_CPU_CONTRACTION_QUADS_INL
#endif

#include <span>

#include "cpu/contraction_panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::gemm::HWY_NAMESPACE {

inline constexpr int quads_in_vector = lanes / quad;

TREADLE_MATH int vectors_of_quads(std::int64_t columns) {
  return static_cast<int>(columns + quads_in_vector - 1) / quads_in_vector;
}

/// Line v of each four becomes the quads of the columns from `v * quads_in_vector` on.
inline void make_quads(float* panel, std::int64_t lines, std::int64_t columns) {
  const FloatTag tag;
  const Ints lane = hn::Iota(IntTag(), 0);
  const Ints term = hn::And(lane, ints(quad - 1));
  const int vectors = vectors_of_quads(columns);
  for (float* at = panel; at < panel + lines * lanes; at += quad * lanes) {
    Floats terms[quad];
    unrolled<quad>([&](int k) TREADLE_LAMBDA { terms[k] = load(at + k * lanes).v; });
    for (int v = 0; v < vectors; ++v) {
      const auto places =
          hn::IndicesFromVec(tag, hn::Add(hn::ShiftRight<2>(lane), ints(v * quads_in_vector)));
      Floats quads = hn::Zero(tag);
      unrolled<quad>([&](int k) TREADLE_LAMBDA {
        quads = hn::IfThenElse(hn::RebindMask(tag, hn::Eq(term, ints(k))),
                               hn::TableLookupLanes(terms[k], places), quads);
      });
      Real(quads).store(at + v * lanes);
    }
  }
}

/// With fewer than `Rows` rows, it repeats the last.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_quad_tile(const Tiles& tiles, const Row* rows, int count,
                                     Wishing& wishing) {
  Floats sums[Rows][Vectors];
  clear(sums);
  std::uintptr_t starts[Rows];
  unrolled<Rows>([&](int r) TREADLE_LAMBDA { starts[r] = rows[std::min(r, count - 1)].a; });
  for (const auto& segment : std::span(tiles.segments, tiles.segment_count)) {
    std::int64_t a = segment.a;
    const auto* b = reinterpret_cast<const float*>(tiles.b + segment.b);
    for (std::int64_t left = segment.words / quad; left != 0;) {
      if (wishing.now.count < 2) wishing.go_on();
      std::int64_t steps = std::min(left, wishing.now.count / 2);
      left -= steps;
      wishing.now.count -= 2 * steps;
      std::uintptr_t wanted = wishing.now.address;
      for (const std::int64_t step = wishing.now.step; steps != 0; --steps) {
        unrolled<2>([&](int) TREADLE_LAMBDA {
          __builtin_prefetch(at_address<void>(wanted), 0, 2);
          wanted += step;
        });
        Floats line[Vectors];
        unrolled<Vectors>([&](int v) TREADLE_LAMBDA { line[v] = load(b + v * lanes).v; });
        unrolled<Rows>([&](int r) TREADLE_LAMBDA {
          const Floats terms = hn::LoadDup128(FloatTag(), at_address<float>(starts[r] + a));
          multiply_add_line<Word::f32, false>(terms, line, sums[r]);
        });
        a += quad * word_bytes;
        b += quad * lanes;
      }
      wishing.now.address = wanted;
    }
  }

  const Ints column = hn::Iota(IntTag(), 0);
  const auto places = hn::IndicesFromVec(
      FloatTag(), hn::Add(hn::ShiftLeft<2>(hn::And(column, ints(quads_in_vector - 1))),
                          hn::ShiftRight<std::countr_zero<unsigned>(quads_in_vector)>(column)));
  Floats whole[Rows][1];
  unrolled<Rows>([&](int r) TREADLE_LAMBDA {
    const auto own = [&](int v) TREADLE_LAMBDA { return sums[r][v % Vectors]; };
    whole[r][0] = hn::TableLookupLanes(sum_quads(own(0), own(1), own(2), own(3)), places);
  });
  if (count == Rows) return finish_here<false>(tiles, rows, 0, whole);
  alignas(cache_line) float spilled[Rows * lanes];
  unrolled<Rows>([&](int r) TREADLE_LAMBDA { Real(whole[r][0]).store(spilled + r * lanes); });
  finish_rows<false, 1>(tiles, rows, count, 0, spilled);
}

inline void multiply_quads([[maybe_unused]] const Tiles& tiles) {
  if constexpr (!is_baseline) {
    Wishing wishing{{}, tiles.wishes};
    with_count<most_vectors>(vectors_of_quads(tiles.columns), [&](auto vectors) TREADLE_LAMBDA {
      constexpr int vector_count = decltype(vectors)::value;
      constexpr int full = full_height(vector_count);
      for (int done = 0; done < tiles.row_count; done += full) {
        const int left = tiles.row_count - done;
        if (vector_count == most_vectors && 2 * left <= full) {
          multiply_quad_tile<tile_rows / 2, most_vectors>(tiles, tiles.rows + done, left, wishing);
        } else {
          multiply_quad_tile<full, vector_count>(tiles, tiles.rows + done, std::min(left, full),
                                                 wishing);
        }
      }
    });
  }
}

}  // namespace treadle::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
