#include "cpu/contraction_kernels.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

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

template <int Rows, int Vectors>
TREADLE_MATH void clear(Floats (&sums)[Rows][Vectors]) {
  unrolled<Rows * Vectors>(
      [&](int i) TREADLE_LAMBDA { sums[i / Vectors][i % Vectors] = hn::Zero(FloatTag()); });
}

template <bool Integer, int Rows, int Vectors>
TREADLE_MATH void finish_here(const Tiles& tiles, const Row* rows, std::int64_t column,
                              Floats (&sums)[Rows][Vectors]) {
  const auto each = [&](const auto& change) TREADLE_LAMBDA {
    unrolled<Rows * Vectors>([&](int i) TREADLE_LAMBDA {
      Floats& sum = sums[i / Vectors][i % Vectors];
      sum = change(Real(sum), rows[i / Vectors], i % Vectors * lanes).v;
    });
  };
  const auto by_column = [&](const float* values, const auto& change) TREADLE_LAMBDA {
    if (values == nullptr) return;
    each([&](Real x, const Row&, int at)
             TREADLE_LAMBDA { return change(x, Real::load(values + column + at)); });
  };
  constexpr int last = (Vectors - 1) * lanes;
  const std::int64_t left = tiles.columns - column - last;
  // Only the last vector can reach past the columns.
  const auto each_of_tensor = [&](const auto& change) TREADLE_LAMBDA {
    const auto visit = [&](bool is_cut) TREADLE_LAMBDA {
      each([&](Real x, const Row& row, int at)
               TREADLE_LAMBDA { return change(x, row, at, is_cut && at == last); });
    };
    left < lanes ? visit(true) : visit(false);
  };

  if constexpr (Integer) {
    by_column(tiles.excess, [](Real x, Real y) TREADLE_LAMBDA {
      return from_bits(hn::Sub(bits_of(x), bits_of(y)));
    });
  }
  if (const float* partial = tiles.partial) {
    each([&](Real x, const Row& row, int at) TREADLE_LAMBDA {
      const Real y = Real::load(partial + column + row.sums + at);
      return Integer ? from_bits(hn::Add(bits_of(x), bits_of(y))) : x + y;
    });
  }
  if (Integer && tiles.to_float) {
    each([&](Real x, const Row&, int)
             TREADLE_LAMBDA { return Real(hn::ConvertTo(FloatTag(), bits_of(x))); });
  }
  for (const float* scale : tiles.scales) {
    by_column(scale, [](Real x, Real y) TREADLE_LAMBDA { return x * y; });
  }
  by_column(tiles.bias, [](Real x, Real y) TREADLE_LAMBDA { return x + y; });
  if (const float* addend = tiles.addend) {
    each_of_tensor([&](Real x, const Row& row, int at, bool is_cut) TREADLE_LAMBDA {
      const float* from = addend + column + row.dst + at;
      return x + (is_cut ? load(from, left) : Real::load(from));
    });
  }
  if (tiles.clamps) {
    const Real low = tiles.low;
    const Real high = tiles.high;
    each([&](Real x, const Row&, int) TREADLE_LAMBDA { return at_most(at_least(x, low), high); });
  }
  // Vector stores may alias anything, so what they need is read first.
  float* out[Rows];
  unrolled<Rows>([&](int r)
                     TREADLE_LAMBDA { out[r] = tiles.out + column + rows[r].*tiles.out_offset; });
  each_of_tensor([&](Real x, const Row& row, int at, bool is_cut) TREADLE_LAMBDA {
    float* to = out[&row - rows] + at;
    is_cut ? hn::StoreN(x.v, FloatTag(), to, left) : x.store(to);
    return x;
  });
}

template <bool Integer, int Vectors>
HWY_NOINLINE void finish_rows(const Tiles& tiles, const Row* rows, int count, std::int64_t column,
                              const float* from) {
  for (int r = 0; r < count; ++r, from += Vectors * lanes) {
    Floats sums[1][Vectors];
    unrolled<Vectors>([&](int v) TREADLE_LAMBDA { sums[0][v] = Real::load(from + v * lanes).v; });
    finish_here<Integer>(tiles, rows + r, column, sums);
  }
}

/// Only the usual tiles have the code inline.
template <bool Integer, bool Inline, int Rows, int Vectors>
TREADLE_MATH void finish(const Tiles& tiles, const Row* rows, std::int64_t column,
                         Floats (&sums)[Rows][Vectors]) {
  if constexpr (Inline) {
    finish_here<Integer>(tiles, rows, column, sums);
  } else {
    alignas(cache_line) float spilled[Rows * Vectors * lanes];
    unrolled<Rows * Vectors>([&](int i) TREADLE_LAMBDA {
      Real(sums[i / Vectors][i % Vectors]).store(spilled + i * lanes);
    });
    finish_rows<Integer, Vectors>(tiles, rows, Rows, column, spilled);
  }
}

/// Asks for the memory that a later tile's sums will meet.
template <int Rows, int Vectors>
TREADLE_MATH void prefetch_ends(const Tiles& tiles, const Row* rows, std::int64_t column) {
  const auto ask = [&](const float* base, std::int64_t Row::* offset) TREADLE_LAMBDA {
    unrolled<Rows>(
        [&](int r) TREADLE_LAMBDA { prefetch(base + column + rows[r].*offset, Vectors * lanes); });
  };
  if (tiles.is_out_cold) ask(tiles.out, tiles.out_offset);
  if (tiles.addend != nullptr && tiles.addend != tiles.out) ask(tiles.addend, &Row::dst);
  if (tiles.partial != nullptr && tiles.partial != tiles.out) ask(tiles.partial, &Row::sums);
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

/// What is left of a list of wishes.
struct Wishing {
  Wish now;
  const Wish* next;

  void go_on() {
    now = *next++;
    // An address that isn't mapped would cost a walk of the page tables each time.
    if (now.address == 0) now.address = reinterpret_cast<std::uintptr_t>(this);
  }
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

/// Multiplies from `column` towards `end`, while whole tiles fit. With one vector, it gets there.
template <class T, bool Integer, int Rows, int Vectors>
HWY_NOINLINE std::int64_t multiply_lanes(const Tiles& tiles, const Row* rows, std::int64_t column,
                                         std::int64_t end) {
  const std::span segments(tiles.segments, tiles.segment_count);
  // Neighbouring pixels share their elements, each with another tap.
  constexpr int window = 3;
  constexpr int per_line = cache_line / sizeof(T);
  bool slides = Rows == tile_rows;
  unrolled<Rows>([&](int r)
                     TREADLE_LAMBDA { slides &= rows[r].a == rows[0].a + r * tiles.a_step; });
  for (; column + (Vectors == 1 ? 1 : Vectors * lanes) <= end; column += Vectors * lanes) {
    Floats sums[Rows][Vectors];
    clear(sums);
    prefetch_ends<Rows, Vectors>(tiles, rows + Rows, column);
    const std::int64_t left = tiles.columns - column;
    const auto read = [&]<class U>(const U* from) TREADLE_LAMBDA {
      const hn::Rebind<Storage<U>, FloatTag> tag;
      const auto* bits = reinterpret_cast<const Storage<U>*>(from);
      const auto raw = Vectors == 1 && left < lanes ? hn::LoadN(tag, bits, left) : LoadU(tag, bits);
      if constexpr (!Integer || std::is_same_v<U, float>) {
        return widen<U>(raw);
      } else if constexpr (sizeof(U) == 1) {
        return from_bits(hn::PromoteTo(IntTag(), raw));
      } else {
        return from_bits(raw);
      }
    };
    const std::int64_t offset = column * static_cast<int>(sizeof(T));
    for (int i = 0; i < tiles.fresh * tiles.fresh; ++i) {
      const Segment& segment = segments[segments.size() - 1 - (i >> 1)];
      const std::int64_t a = segment.a + offset + (segment.words - 1 - (i & 1)) * tiles.a_step;
      unrolled<Rows>([&](int r) TREADLE_LAMBDA {
        prefetch(at_address<T>(rows[Rows + r].a + a), Vectors * lanes);
      });
    }
    const auto add = [](Real x, Real y, Floats& sum) TREADLE_LAMBDA {
      if constexpr (Integer && sizeof(T) > 1) {
        sum = from_bits(hn::MulAdd(bits_of(x), bits_of(y), bits_of(sum))).v;
      } else {
        sum = multiply_add<Integer ? Word::s16_pair : Word::f32, false>(x.v, y.v, sum);
      }
    };
    for (const Segment& segment : segments) {
      std::int64_t a = segment.a + offset;
      const std::byte* b = tiles.b + segment.b + column * word_bytes;
      const auto weight = [&](int word, int v) TREADLE_LAMBDA {
        const Real y = read(reinterpret_cast<const float*>(b + word * tiles.b_step) + v * lanes);
        // Bytes are multiplied as pairs of s16, of which the upper ones must give 0.
        return Integer && std::is_same_v<T, std::int8_t>
                   ? from_bits(hn::And(bits_of(y), ints(0xffff)))
                   : y;
      };
      std::int64_t words = segment.words;
      for (; slides && words >= window; words -= window) {
        unrolled<Vectors>([&](int v) TREADLE_LAMBDA {
          const Real y[window] = {weight(0, v), weight(1, v), weight(2, v)};
          std::uintptr_t from = rows[0].a + a;
          unrolled<Rows + window - 1>([&](int i) TREADLE_LAMBDA {
            const T* pixel = at_address<T>(std::exchange(from, from + tiles.a_step)) + v * lanes;
            if (v * lanes % per_line == 0) prefetch(pixel + 2 * per_line, 1);
            const Real x = read(pixel);
            unrolled<window>([&](int k) TREADLE_LAMBDA {
              if (i >= k && i - k < Rows) add(x, y[k], sums[i - k][v]);
            });
          });
        });
        a += window * tiles.a_step;
        b += window * tiles.b_step;
      }
      for (; words != 0; --words, a += tiles.a_step, b += tiles.b_step) {
        Real y[Vectors];
        unrolled<Vectors>([&](int v) TREADLE_LAMBDA { y[v] = weight(0, v); });
        unrolled<Rows>([&](int r) TREADLE_LAMBDA {
          const T* pixel = at_address<T>(rows[r].a + a);
          unrolled<Vectors>([&](int v)
                                TREADLE_LAMBDA { add(read(pixel + v * lanes), y[v], sums[r][v]); });
        });
      }
    }
    finish<Integer, Rows == tile_rows>(tiles, rows, column, sums);
  }
  return column;
}

template <class T, bool Integer>
void multiply_lanewise(const Tiles& tiles) {
  // Many channels go in bands, so that what neighbouring tiles share stays in the first-level
  // cache.
  constexpr std::int64_t band = 128;
  for (std::int64_t begin = 0, end = 0; begin < tiles.columns; begin = end) {
    end = tiles.columns - begin < 2 * band ? tiles.columns : begin + band;
    int done = 0;
    const auto take = [&](auto height, auto vectors) TREADLE_LAMBDA {
      constexpr int rows = decltype(height)::value;
      for (; done + rows <= tiles.row_count; done += rows) {
        const Row* first = tiles.rows + done;
        const auto rest =
            multiply_lanes<T, Integer, rows, decltype(vectors)::value>(tiles, first, begin, end);
        if (rest < end) multiply_lanes<T, Integer, rows, 1>(tiles, first, rest, end);
      }
    };
    take(Constant<tile_rows>{}, Constant<most_vectors>{});
    take(Constant<2>{}, Constant<4>{});
    take(Constant<1>{}, Constant<4>{});
  }
}

constexpr int dot_rows = 3;
constexpr int dot_columns = 4;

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
    if constexpr (is_avx512 && std::is_same_v<Term, float>) {
      if (stride == 1) {
        return each_line([&](const T* from, float* to)
                             TREADLE_LAMBDA { hn::StoreN(load(from, count).v, tag, to, count); });
      }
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
  const BitsTag tag;
  const hn::Rebind<Term, decltype(tag)> narrow;
  for (std::int64_t i = 0; i < count; i += hn::Lanes(tag)) {
    HWY_UNROLL(4)
    for (std::int64_t line = 0; line < lines; ++line) {
      const Term* from = reinterpret_cast<const Term*>(terms) + line * per_word * pitch;
      auto word = hn::Zero(tag);
      unrolled<per_word>([&](int j) TREADLE_LAMBDA {
        const auto term = hn::PromoteTo(tag, hn::LoadU(narrow, from + j * pitch + i));
        word = hn::Or(word, hn::ShiftLeftSame(term, j * 8 * sizeof(Term)));
      });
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

ContractionKernels::Multiply lanewise_kernel(DType type, Word word) {
  return with_common_type(type, [&]<class T>(Type<T>) {
    // Only sums of integers have factors of s32.
    constexpr bool is_whole = std::is_integral_v<T>;
    return word == Word::s32 ? &multiply_lanewise<T, is_whole> : &multiply_lanewise < T,
           is_whole && sizeof(T) == 4 > ;
  });
}

ContractionKernels::Convert convert_kernel(DType type, Word word) {
  switch (word) {
    case Word::byte_quad: return &convert_lines<std::uint8_t, std::uint8_t>;
    case Word::bf16_pair: return &convert_lines<std::int16_t, std::int16_t>;
    case Word::s16_pair:
      return type == DType::s8   ? &convert_lines<std::int8_t, std::int16_t>
             : type == DType::u8 ? &convert_lines<std::uint8_t, std::int16_t>
                                 : &convert_lines<std::int32_t, std::int16_t>;
    case Word::s32:
      return type == DType::s8   ? &convert_lines<std::int8_t, std::int32_t>
             : type == DType::u8 ? &convert_lines<std::uint8_t, std::int32_t>
                                 : &convert_lines<std::int32_t, std::int32_t>;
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
          .lanewise = &lanewise_kernel,
          .dots =
              [](DType type) {
                if (type == DType::s8) return &multiply_dots<std::int8_t>;
                return with_float_type(type, []<class T>(Type<T>) { return &multiply_dots<T>; });
              },
          .convert = &convert_kernel,
          .interleave =
              [](Word word) {
                return terms_in(word) == 2 ? &interleave_lines<std::uint16_t>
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
