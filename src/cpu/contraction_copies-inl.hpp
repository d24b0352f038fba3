// The loops that copy a contraction's factors into the forms that its kernels read.

#if defined(TREADLE_CPU_CONTRACTION_COPIES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_CONTRACTION_COPIES_INL
#undef TREADLE_CPU_CONTRACTION_COPIES_INL
#else
#define TREADLE_CPU_CONTRACTION_COPIES_INL
#endif

#include <bit>

#include "cpu/contraction_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::gemm::HWY_NAMESPACE {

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
  [[maybe_unused]] const auto less_zero = [&](Real x) TREADLE_LAMBDA {
    return std::is_integral_v<T> ? x - static_cast<float>(zero) : x;
  };
  if constexpr (step > 1) {
    if (stride == 1 && count >= step) {
      // Short lines are asked for ahead too, since the next calls often go on along them.
      const int lead = (lines == 1 ? prefetch_distance : 4 * cache_line) / sizeof(T);
      return each_line([&](const T* from, Term* to) TREADLE_LAMBDA {
        const auto convert = [&](std::int64_t i) TREADLE_LAMBDA {
          prefetch(from + i + lead, 1);
          if constexpr (std::is_same_v<Term, float>) {
            less_zero(load(from + i)).store(to + i);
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
    if constexpr (is_avx512 && (std::is_same_v<Term, float> || std::is_same_v<T, Term>)) {
      if (stride == 1) {
        return each_line([&](const T* from, Term* to) TREADLE_LAMBDA {
          if constexpr (std::is_same_v<Term, float>) {
            hn::StoreN(less_zero(load(from, count)).v, tag, to, count);
          } else {
            hn::StoreN(hn::Sub(hn::LoadN(tag, from, count), hn::Set(tag, zero)), tag, to, count);
          }
        });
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
        to[i] = std::is_same_v<T, float> ? value : static_cast<Term>(value - zero);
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

/// Terms that `turn_square` takes. AVX2's shuffles are cheap only within halves of a vector.
inline constexpr int square_terms = lanes == 8 ? 4 : lanes;

/// Transposes `square_terms` terms of a vector of columns. `read(tag, column)` loads them.
template <class Read>
TREADLE_MATH void turn_square(const Read& read, Floats (&lines)[square_terms]) {
  const FloatTag tag;
  unrolled<square_terms>([&](int k) TREADLE_LAMBDA {
    if constexpr (square_terms == lanes) {
      lines[k] = read(tag, k);
    } else {
      const hn::Half<FloatTag> half;
      lines[k] = hn::Combine(tag, read(half, k + square_terms), read(half, k));
    }
  });
  // Each round is a perfect shuffle.
  unrolled<std::countr_zero<unsigned>(square_terms)>([&](int) TREADLE_LAMBDA {
    Floats mixed[square_terms];
    unrolled<square_terms / 2>([&](int k) TREADLE_LAMBDA {
      const Floats one = lines[k];
      const Floats other = lines[k + square_terms / 2];
      mixed[2 * k] = square_terms == lanes ? hn::InterleaveWholeLower(tag, one, other)
                                           : hn::InterleaveLower(tag, one, other);
      mixed[2 * k + 1] = square_terms == lanes ? hn::InterleaveWholeUpper(tag, one, other)
                                               : hn::InterleaveUpper(tag, one, other);
    });
    unrolled<square_terms>([&](int k) TREADLE_LAMBDA { lines[k] = mixed[k]; });
  });
}

inline void turn_words(const Turn& turn) {
  // So many lines stay in the first-level cache until they are full.
  constexpr std::int64_t most = 64;
  const auto [src, pitch, count, columns, out, places] = turn;
  for (std::int64_t begin = 0, end = 0; begin < count; begin = end) {
    end = count - begin < 2 * most ? count : begin + most;
    for (std::int64_t column = 0; column < columns; column += lanes) {
      const std::int64_t width = columns - column;
      const auto square = [&](std::int64_t term, std::int64_t terms, const auto& read)
                              TREADLE_LAMBDA {
                                Floats lines[square_terms];
                                turn_square(read, lines);
                                unrolled<square_terms>([&](int k) TREADLE_LAMBDA {
                                  if (k < terms)
                                    Real(lines[k]).store(out + column + places[term + k]);
                                });
                              };
      const float* from = src + column * pitch;
      std::int64_t term = begin;
      for (; width >= lanes && term + square_terms <= end; term += square_terms) {
        square(term, square_terms, [&](auto tag, int k) TREADLE_LAMBDA {
          return hn::LoadU(tag, from + k * pitch + term);
        });
      }
      for (; term < end; term += square_terms) {
        square(term, end - term, [&](auto tag, int k) TREADLE_LAMBDA {
          return hn::LoadN(tag, from + std::min<std::int64_t>(k, width - 1) * pitch + term,
                           end - term);
        });
      }
    }
  }
}

}  // namespace treadle::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
