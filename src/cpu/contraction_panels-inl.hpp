// The main kernel of contractions: words of a's rows, broadcast, times lines of b's panels.

#if defined(TREADLE_CPU_CONTRACTION_PANELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_CONTRACTION_PANELS_INL
#undef TREADLE_CPU_CONTRACTION_PANELS_INL
#else
#define TREADLE_CPU_CONTRACTION_PANELS_INL
#endif

#include <cstring>
#include <span>

#include "cpu/contraction_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::gemm::HWY_NAMESPACE {

inline constexpr int most_vectors = is_avx512 ? 4 : 2;

/// Multiplies pairs of s16, and adds each pair's products.
TREADLE_MATH Floats multiply_pairs(Floats a, Floats b) {
  const hn::Repartition<std::int16_t, IntTag> halves;
  return from_bits(
             hn::WidenMulPairwiseAdd(IntTag(), hn::BitCast(halves, a), hn::BitCast(halves, b)))
      .v;
}

TREADLE_MATH Floats add_whole(Floats sum, Floats x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Else gcc makes all of a tile's products first, or moves the sums from register to register.
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(x.raw));
  return sum;
#else
  return from_bits(hn::Add(bits_of(sum), bits_of(x))).v;
#endif
}

// The dot products are extensions of AVX-512. They are written as instructions, and chosen at run
// time, since a target of Highway's for each would compile everything else again.
template <Word W, bool Vnni>
TREADLE_MATH Floats multiply_add(Floats a, Floats b, Floats sum) {
  if constexpr (W == Word::f32) {
    return hn::MulAdd(a, b, sum);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  } else if constexpr (W == Word::bf16_pair) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  } else if constexpr (W == Word::byte_quad) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  } else if constexpr (Vnni) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#endif
  } else {
    return add_whole(sum, multiply_pairs(a, b));
  }
}

template <Word W, bool Vnni, int Vectors>
TREADLE_MATH void multiply_add_line(Floats a, const Floats (&line)[Vectors],
                                    Floats (&sums)[Vectors]) {
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  if constexpr (W == Word::s16_pair && Vectors == 2) {
    // With both products ahead of both additions, a Zen 3 spreads them 5% better over its pipes.
    Floats products[] = {multiply_pairs(a, line[0]), multiply_pairs(a, line[1])};
    asm volatile("" : "+v"(products[0].raw), "+v"(products[1].raw));
    return unrolled<2>([&](int v) TREADLE_LAMBDA { sums[v] = add_whole(sums[v], products[v]); });
  }
#endif
  unrolled<Vectors>([&](int v)
                        TREADLE_LAMBDA { sums[v] = multiply_add<W, Vnni>(a, line[v], sums[v]); });
}

constexpr int full_height(int vectors) {
  return 2 * vectors <= most_vectors ? tallest_tile : tile_rows;
}

/// Panels of one width.
struct Panels {
  const std::byte* b;
  std::int64_t begin;
  std::int64_t end;
};

/// More than `most_vectors` lie in two panels.
template <Word W, bool Vnni, int Rows, int Vectors>
HWY_NOINLINE void multiply_tile(const Tiles& tiles, const Row* rows, const Panels& panels,
                                Wishing& wishing) {
  constexpr bool is_full = Rows == full_height(Vectors) || Vectors > most_vectors;
  constexpr int across = Vectors > most_vectors ? 2 : 1;
  constexpr int own = Vectors / across;
  // Bytes by which b is asked for ahead, from the second-level cache.
  constexpr int lead = 16 * own * lanes * word_bytes;
  const std::byte* panel = panels.b;
  for (std::int64_t column = panels.begin; column < panels.end;
       column += across * tiles.panel, panel += across * tiles.panel_step) {
    Floats sums[Rows][Vectors];
    clear(sums);
    prefetch_ends<Rows, Vectors>(tiles, rows + Rows, column);
    std::uintptr_t starts[Rows];
    unrolled<Rows>([&](int r) TREADLE_LAMBDA { starts[r] = rows[r].a; });
    for (const auto& segment : std::span(tiles.segments, tiles.segment_count)) {
      std::int64_t a = segment.a;
      const std::byte* b = panel + segment.b;
      const auto add_word = [&]() TREADLE_LAMBDA {
        Floats line[Vectors];
        unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
          const std::byte* from = b + v / own * tiles.panel_step;
          if (Vectors > 1 && v % own == 0) prefetch(from + lead, own * lanes * word_bytes);
          line[v] = hn::LoadU(FloatTag(), reinterpret_cast<const float*>(from) + v % own * lanes);
        });
        unrolled<Rows>([&](int r) TREADLE_LAMBDA {
          float word;
          std::memcpy(&word, at_address<void>(starts[r] + a), sizeof word);
          multiply_add_line<W, Vnni>(hn::Set(FloatTag(), word), line, sums[r]);
        });
        a += tiles.a_step;
        b += tiles.b_step;
      };
      constexpr int together = words_per_wish(Vectors * lanes);
      if (together == 2 && (segment.words & 1) != 0) add_word();
      for (std::int64_t left = segment.words >> (together - 1); left != 0;) {
        if (wishing.now.count == 0) wishing.go_on();
        std::int64_t steps = std::min(left, wishing.now.count);
        left -= steps;
        wishing.now.count -= steps;
        std::uintptr_t wanted = wishing.now.address;
        do {
          // The loop of s16 has no instruction to spare.
          if constexpr (W != Word::s16_pair) {
            __builtin_prefetch(at_address<void>(wanted), 0, 2);
            wanted += wishing.now.step;
          }
          unrolled<together>([&](int) TREADLE_LAMBDA { add_word(); });
        } while (--steps != 0);
        wishing.now.address = wanted;
      }
    }
    finish<is_integer(W), is_full>(tiles, rows, column, sums);
  }
}

template <Word W, bool Vnni = false>
void multiply_panels(const Tiles& tiles) {
  Wishing wishing{{}, tiles.wishes};
  const auto multiply = [&](const Panels& panels, std::int64_t width) TREADLE_LAMBDA {
    if (panels.begin == panels.end) return;
    with_count<most_vectors>((width + lanes - 1) / lanes, [&](auto vectors) TREADLE_LAMBDA {
      constexpr int vector_count = decltype(vectors)::value;
      constexpr int full = full_height(vector_count);
      for (int done = 0, height = 0; done < tiles.row_count; done += height) {
        // A last tile of one or two rows couldn't keep the multipliers busy.
        const int left = tiles.row_count - done;
        height = left <= full ? left : left <= full + 3 ? (left + 1) / 2 : full;
        with_count<full>(height, [&](auto rows) TREADLE_LAMBDA {
          constexpr int row_count = decltype(rows)::value;
          Panels rest = panels;
          // Two panels at a time give few rows enough sums to hide the latency.
          if constexpr (!is_avx512 && row_count <= 2 && vector_count == most_vectors) {
            const std::int64_t pairs = (panels.end - panels.begin) / (2 * tiles.panel);
            rest = {panels.b + 2 * pairs * tiles.panel_step, panels.begin + 2 * pairs * tiles.panel,
                    panels.end};
            multiply_tile<W, Vnni, row_count, 2 * most_vectors>(
                tiles, tiles.rows + done, {panels.b, panels.begin, rest.begin}, wishing);
          }
          multiply_tile<W, Vnni, row_count, vector_count>(tiles, tiles.rows + done, rest, wishing);
        });
      }
    });
  };
  const int wide = (static_cast<int>(tiles.columns) + lanes - 1) / tiles.panel;
  const std::int64_t end = std::min<std::int64_t>(tiles.columns, wide * tiles.panel);
  multiply({tiles.b, 0, end}, tiles.panel);
  multiply({tiles.b + wide * tiles.panel_step, end, tiles.columns}, tiles.columns - end);
}

}  // namespace treadle::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
