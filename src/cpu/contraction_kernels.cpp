#include "cpu/contraction_kernels.hpp"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/contraction_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace gemm;

constexpr int lanes = Real::lanes;
constexpr bool is_avx512 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
constexpr int most_vectors = is_avx512 ? 4 : 2;

using Floats = hn::Vec<FloatTag>;

/// Calls `visit(i)` for i from 0 to N - 1, unrolled, so that arrays stay in registers.
template <int N, class Visit>
TREADLE_MATH void unrolled(const Visit& visit) {
  HWY_UNROLL(24)
  for (int i = 0; i < N; ++i) visit(i);
}

/// Visits a constant from 1 to `Most`.
template <int Most, class Visit>
TREADLE_MATH void with_count(std::int64_t count, const Visit& visit) {
  if constexpr (Most > 1) {
    if (count < Most) return with_count<Most - 1>(count, visit);
  }
  visit(Constant<Most>{});
}

template <class T>
TREADLE_MATH const T* at_address(std::uintptr_t address) {
  return reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr)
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
    const hn::Repartition<std::int16_t, IntTag> halves;
    const Ints products =
        hn::WidenMulPairwiseAdd(IntTag(), hn::BitCast(halves, a), hn::BitCast(halves, b));
    Floats total = from_bits(hn::Add(bits_of(sum), products)).v;
#if HWY_ARCH_X86
    // Else gcc makes all the products first, and has no registers for them.
    asm volatile("" : "+v"(total.raw));
#endif
    return total;
  }
}

template <bool Integer, int Rows, int Vectors>
TREADLE_MATH void finish(const Tile& tile, std::int64_t column, Floats (&sums)[Rows][Vectors]) {
  const auto each = [&](const auto& change) TREADLE_LAMBDA {
    unrolled<Rows * Vectors>([&](int i) TREADLE_LAMBDA {
      Floats& sum = sums[i / Vectors][i % Vectors];
      sum = change(Real(sum), i / Vectors, column + i % Vectors * lanes).v;
    });
  };
  const std::int64_t left = tile.columns - column;
  const bool is_cut = Vectors == 1 && tile.ends_early && left < lanes;
  const auto read = [&](const float* from)
                        TREADLE_LAMBDA { return is_cut ? load(from, left) : Real::load(from); };
  if (Integer && tile.excess != nullptr) {
    each([&](Real x, int, std::int64_t at) TREADLE_LAMBDA {
      return from_bits(hn::Sub(bits_of(x), bits_of(Real::load(tile.excess + at))));
    });
  }
  if (tile.partial[0] != nullptr) {
    each([&](Real x, int r, std::int64_t at) TREADLE_LAMBDA {
      const Real y = Real::load(tile.partial[r] + at);
      return Integer ? from_bits(hn::Add(bits_of(x), bits_of(y))) : x + y;
    });
  }
  if (Integer && tile.to_float) {
    each([&](Real x, int, std::int64_t)
             TREADLE_LAMBDA { return Real(hn::ConvertTo(FloatTag(), bits_of(x))); });
  }
  if (const float* bias = tile.bias) {
    each([&](Real x, int, std::int64_t at) TREADLE_LAMBDA { return x + read(bias + at); });
  }
  if (tile.addend[0] != nullptr) {
    each([&](Real x, int r, std::int64_t at)
             TREADLE_LAMBDA { return x + read(tile.addend[r] + at); });
  }
  if (tile.relu) each([&](Real x, int, std::int64_t) TREADLE_LAMBDA { return at_least(x, 0.0F); });
  each([&](Real x, int r, std::int64_t at) TREADLE_LAMBDA {
    is_cut ? hn::StoreN(x.v, FloatTag(), tile.out[r] + at, left) : x.store(tile.out[r] + at);
    return x;
  });
}

/// Asks for the next tile's memory while this one is computed.
template <int Rows, int Vectors>
TREADLE_MATH void prefetch_next(const Tile& tile, std::int64_t column) {
  unrolled<Rows>([&](int r) TREADLE_LAMBDA {
    prefetch(tile.out[r] + column + tile.ahead, Vectors * lanes);
    if (tile.addend[0] != nullptr) prefetch(tile.addend[r] + column + tile.ahead, Vectors * lanes);
  });
}

/// With each word it asks for `next`, and moves that on by the tile's `next_step`.
template <Word W, bool Vnni, int Rows, int Vectors>
HWY_NOINLINE void multiply_panel(const Tile& tile, const std::byte* panel, std::int64_t column,
                                 std::uintptr_t next) {
  // Bytes by which b is asked for ahead: the first tile finds it beyond the second-level cache.
  constexpr int lead = 16 * Vectors * lanes * word_bytes;
  Floats sums[Rows][Vectors];
  unrolled<Rows * Vectors>(
      [&](int i) TREADLE_LAMBDA { sums[i / Vectors][i % Vectors] = hn::Zero(FloatTag()); });
  prefetch_next<Rows, Vectors>(tile, column);
  const std::int64_t a_step = tile.a_step;
  const std::int64_t b_step = tile.b_step;
  const std::int64_t next_step = tile.next_step;
  const std::uintptr_t* table = tile.rows;
  for (const Segment* segment = tile.segments; segment != tile.segments + tile.segment_count;
       ++segment, table += tile.rows_per_segment ? tile_rows : 0) {
    std::uintptr_t rows[Rows];
    unrolled<Rows>([&](int r) TREADLE_LAMBDA { rows[r] = table[r]; });
    const std::byte* b = panel + segment->b;
    const std::int64_t end = segment->a + segment->words * a_step;
    HWY_UNROLL(2)
    for (std::int64_t a = segment->a; a != end; a += a_step, b += b_step) {
      Floats line[Vectors];
      prefetch(b + lead, Vectors * lanes * word_bytes);
      // a is never in place for pairs of s16, and their loop has no instruction to spare.
      if constexpr (W != Word::s16_pair) {
        __builtin_prefetch(at_address<void>(next), 0, 2);
        next += next_step;
      }
      unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
        line[v] = hn::LoadU(FloatTag(), reinterpret_cast<const float*>(b) + v * lanes);
      });
      unrolled<Rows>([&](int r) TREADLE_LAMBDA {
        float word;
        std::memcpy(&word, at_address<void>(rows[r] + a), sizeof word);
        const Floats x = hn::Set(FloatTag(), word);
        unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
          sums[r][v] = multiply_add<W, Vnni>(x, line[v], sums[r][v]);
        });
      });
    }
  }
  finish<W == Word::s16_pair || W == Word::byte_quad>(tile, column, sums);
}

template <Word W, bool Vnni = false>
void multiply_panels(const Tile& tile) {
  with_count<tile_rows / 2>((tile.row_count + 1) / 2, [&](auto pairs) TREADLE_LAMBDA {
    const std::byte* panel = tile.b;
    std::uintptr_t next = tile.next;
    for (std::int64_t column = 0; column < tile.columns;
         column += tile.panel, panel += tile.panel_step) {
      const std::int64_t width = std::min<std::int64_t>(tile.panel, tile.columns - column);
      with_count<most_vectors>((width + lanes - 1) / lanes, [&](auto vectors) TREADLE_LAMBDA {
        multiply_panel<W, Vnni, 2 * decltype(pairs)::value, decltype(vectors)::value>(tile, panel,
                                                                                      column, next);
      });
      next += tile.next_panel_step;
    }
  });
}

/// With one vector, it may reach past the last column.
template <class T, int Vectors>
TREADLE_MATH void multiply_lanes(const Tile& tile, std::int64_t column) {
  Floats sums[tile_rows][Vectors];
  unrolled<tile_rows * Vectors>(
      [&](int i) TREADLE_LAMBDA { sums[i / Vectors][i % Vectors] = hn::Zero(FloatTag()); });
  prefetch_next<tile_rows, Vectors>(tile, column);
  const std::int64_t left = tile.columns - column;
  unrolled<tile_rows>([&](int r) TREADLE_LAMBDA {
    prefetch(at_address<T>(tile.next + r * tile.next_step) + column, Vectors * lanes);
  });
  const std::uintptr_t* table = tile.rows;
  for (const Segment* segment = tile.segments; segment != tile.segments + tile.segment_count;
       ++segment, table += tile.rows_per_segment ? tile_rows : 0) {
    const float* b = reinterpret_cast<const float*>(tile.b + segment->b) + column;
    const std::int64_t offset = segment->a + column * static_cast<int>(sizeof(T));
    Real line[Vectors];
    unrolled<Vectors>([&](int v) TREADLE_LAMBDA { line[v] = Real::load(b + v * lanes); });
    unrolled<tile_rows>([&](int r) TREADLE_LAMBDA {
      const T* a = at_address<T>(table[r] + offset);
      unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
        const Real x = Vectors == 1 && left < lanes ? load(a, left) : load(a + v * lanes);
        sums[r][v] = hn::MulAdd(x.v, line[v].v, sums[r][v]);
      });
    });
  }
  finish<false>(tile, column, sums);
}

template <class T>
void multiply_lanewise(const Tile& tile) {
  std::int64_t column = 0;
  for (; column + 2 * lanes <= tile.columns; column += 2 * lanes)
    multiply_lanes<T, 2>(tile, column);
  for (; column < tile.columns; column += lanes) multiply_lanes<T, 1>(tile, column);
}

constexpr int dot_rows = 3;
constexpr int dot_columns = 4;

template <class T, int Rows>
HWY_NOINLINE void multiply_dot_block(const Tile& tile, int row, std::int64_t column) {
  Floats sums[Rows][dot_columns];
  const std::byte* columns[dot_columns];
  unrolled<dot_columns>([&](int c) TREADLE_LAMBDA {
    columns[c] = tile.b + std::min(column + c, tile.columns - 1) * tile.panel_step;
    unrolled<Rows>([&](int r) TREADLE_LAMBDA { sums[r][c] = hn::Zero(FloatTag()); });
  });
  for (const Segment* segment = tile.segments; segment != tile.segments + tile.segment_count;
       ++segment) {
    const auto add = [&](std::int64_t k, const auto& read) TREADLE_LAMBDA {
      Real a[Rows];
      unrolled<Rows>([&](int r) TREADLE_LAMBDA {
        a[r] = read(at_address<float>(tile.rows[row + r] + segment->a) + k);
      });
      unrolled<dot_columns>([&](int c) TREADLE_LAMBDA {
        const T* from = reinterpret_cast<const T*>(columns[c] + segment->b) + k;
        __builtin_prefetch(reinterpret_cast<const char*>(from) + dot_columns * tile.panel_step, 0,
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
    const int r = row + i / dot_columns;
    const std::int64_t at = column + i % dot_columns;
    const float sum = hn::ReduceSum(FloatTag(), sums[i / dot_columns][i % dot_columns]);
    tile.out[r][at] = tile.partial[0] != nullptr ? sum + tile.partial[r][at] : sum;
  });
}

template <class T>
void multiply_dots(const Tile& tile) {
  for (std::int64_t column = 0; column < tile.columns; column += dot_columns) {
    for (int row = 0; row < tile.row_count; row += dot_rows) {
      with_count<dot_rows>(tile.row_count - row, [&](auto rows) TREADLE_LAMBDA {
        multiply_dot_block<T, decltype(rows)::value>(tile, row, column);
      });
    }
  }
}

/// `Term` is float, or else an integer that takes an integer's value or a bf16's bits.
template <class T, class Term>
void convert_lines(const Copy& copy) {
  const hn::ScalableTag<Term> tag;
  constexpr int step = sizeof(T) > sizeof(Term) ? 1 : HWY_LANES(Term);
  const auto [src, pitch, stride, out, out_pitch, lines, count, zero_point] = copy;
  const auto zero = static_cast<Term>(zero_point);
  const auto each_line = [&](const auto& convert) TREADLE_LAMBDA {
    for (std::int64_t line = 0; line < lines; ++line) {
      convert(reinterpret_cast<const T*>(src) + line * pitch,
              reinterpret_cast<Term*>(out) + line * out_pitch);
    }
  };
  if constexpr (step > 1) {
    if (stride == 1 && count >= step) {
      // Short lines are asked for ahead too, since the next calls often go on along them.
      const int lead = (lines == 1 ? prefetch_distance : 4 * cache_line) / sizeof(T);
      return each_line([&](const T* from, Term* to) TREADLE_LAMBDA {
        const auto convert = [&](std::int64_t i) TREADLE_LAMBDA {
          prefetch(from + i + lead, 1);
          if constexpr (std::is_same_v<Term, float>) {
            load(from + i).store(to + i);
          } else if constexpr (std::is_same_v<T, Term>) {
            hn::StoreU(hn::Sub(hn::LoadU(tag, from + i), hn::Set(tag, zero)), tag, to + i);
          } else {
            const auto bytes = hn::LoadU(hn::Rebind<T, decltype(tag)>(), from + i);
            hn::StoreU(hn::Sub(hn::PromoteTo(tag, bytes), hn::Set(tag, zero)), tag, to + i);
          }
        };
        for (std::int64_t i = 0; i < count - step; i += step) convert(i);
        convert(count - step);  // It overlaps the one before.
      });
    }
  }
  each_line([&](const T* from, Term* to) TREADLE_LAMBDA {
    if constexpr (std::is_same_v<Term, float> && !std::is_arithmetic_v<T>) {
      // Small floats are gathered first, since they are far cheaper to convert in vectors.
      for (std::int64_t i = 0; i < count; i += lanes) {
        const std::int64_t length = std::min<std::int64_t>(count - i, lanes);
        T gathered[lanes] = {};
        for (std::int64_t j = 0; j < length; ++j) gathered[j] = from[(i + j) * stride];
        hn::StoreN(load(gathered).v, tag, to + i, length);
      }
    } else {
      HWY_UNROLL(4)
      for (std::int64_t i = 0; i < count; ++i) {
        const auto value =
            static_cast<Term>(from[i * stride]);  // NOLINT(bugprone-signed-char-misuse)
        to[i] = std::is_same_v<Term, float> ? value : static_cast<Term>(value - zero);
      }
    }
  });
}

template <class Term>
void interleave_lines(const std::byte* terms, std::int64_t pitch, std::byte* out,
                      std::int64_t out_pitch, std::int64_t lines, std::int64_t count) {
  constexpr int per_word = word_bytes / sizeof(Term);
  const hn::CappedTag<std::uint32_t, interleave_count> tag;
  const hn::Rebind<Term, decltype(tag)> narrow;
  for (std::int64_t i = 0; i < count; i += hn::Lanes(tag)) {
    HWY_UNROLL(4)
    for (std::int64_t line = 0; line < lines; ++line) {
      const Term* from = reinterpret_cast<const Term*>(terms) + line * per_word * pitch;
      auto word = hn::Zero(tag);
      if constexpr (per_word == 1) {
        word = hn::LoadU(tag, from + i);
      } else {
        unrolled<per_word>([&](int j) TREADLE_LAMBDA {
          const auto term = hn::PromoteTo(tag, hn::LoadU(narrow, from + j * pitch + i));
          word = hn::Or(word, hn::ShiftLeftSame(term, j * 8 * sizeof(Term)));
        });
      }
      hn::StoreU(word, tag, reinterpret_cast<std::uint32_t*>(out) + line * out_pitch + i);
    }
  }
}

#if HWY_ARCH_X86
bool has_vnni() { return is_avx512 && __builtin_cpu_supports("avx512vnni"); }
bool has_bf16() { return is_avx512 && __builtin_cpu_supports("avx512bf16"); }
#else
bool has_vnni() { return false; }
bool has_bf16() { return false; }
#endif

template <bool Extended = is_avx512>
ContractionKernels::Multiply panel_kernel(Word word) {
  if (word == Word::f32) return &multiply_panels<Word::f32>;
  if constexpr (Extended) {
    if (word == Word::bf16_pair) return &multiply_panels<Word::bf16_pair>;
    if (word == Word::byte_quad) return &multiply_panels<Word::byte_quad>;
    if (has_vnni()) return &multiply_panels<Word::s16_pair, true>;
  }
  return &multiply_panels<Word::s16_pair>;
}

ContractionKernels::Convert convert_kernel(DType type, Word word) {
  switch (word) {
    case Word::byte_quad: return &convert_lines<std::uint8_t, std::uint8_t>;
    case Word::bf16_pair: return &convert_lines<std::int16_t, std::int16_t>;
    case Word::s16_pair:
      return type == DType::s8   ? &convert_lines<std::int8_t, std::int16_t>
             : type == DType::u8 ? &convert_lines<std::uint8_t, std::int16_t>
                                 : &convert_lines<std::int32_t, std::int16_t>;
    default:
      return with_type<false>(type, []<class T>(Type<T>) { return &convert_lines<T, float>; });
  }
}

}  // namespace

ContractionKernels make_contraction_kernels() {
  return {.lanes = lanes,
          .widest_panel = most_vectors * lanes,
          .has_byte_quad = has_vnni(),
          .has_bf16_pair = has_bf16(),
          .panels = &panel_kernel<>,
          .lanewise =
              [](DType type) {
                return with_common_type(type,
                                        []<class T>(Type<T>) { return &multiply_lanewise<T>; });
              },
          .dots =
              [](DType type) {
                if (type == DType::s8) return &multiply_dots<std::int8_t>;
                return with_float_type(type, []<class T>(Type<T>) { return &multiply_dots<T>; });
              },
          .convert = &convert_kernel,
          .interleave =
              [](Word word) {
                return terms_in(word) == 1   ? &interleave_lines<std::uint32_t>
                       : terms_in(word) == 2 ? &interleave_lines<std::uint16_t>
                                             : &interleave_lines<std::uint8_t>;
              }};
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu::gemm {

ContractionKernels contraction_kernels(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_contraction_kernels)();
}

}  // namespace treadle::detail::cpu::gemm
#endif
