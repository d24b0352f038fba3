#include "cpu/raw_window_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/raw_window_kernels.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <limits>
#include <type_traits>

#include "cpu/unrolled-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

// Each fold takes and gives vectors of the tag D, whose lanes are unsigned bytes.

template <class T, class D>
TREADLE_MATH auto as(hn::Vec<D> x) {
  return hn::BitCast(hn::Repartition<T, D>(), x);
}

template <class D, bool IsSigned>
class LargestByte {
 public:
  TREADLE_MATH LargestByte() : most_(hn::Set(Tag(), std::numeric_limits<T>::min())) {}
  TREADLE_MATH void take(hn::Vec<D> x) { most_ = hn::Max(most_, as<T, D>(x)); }
  TREADLE_MATH hn::Vec<D> result(int, float) const { return hn::BitCast(D(), most_); }

 private:
  using T = std::conditional_t<IsSigned, std::int8_t, std::uint8_t>;
  using Tag = hn::Repartition<T, D>;
  hn::Vec<Tag> most_;
};

/// As integers, floats of 16 bits keep their order if they are positive and reverse it if they are
/// negative. NaNs lie beyond either infinity.
template <class D, std::uint16_t NegativeInfinity>
class LargestFloat {
 public:
  TREADLE_MATH LargestFloat()
      : most_unsigned_(lowest()), most_(hn::BitCast(Signed(), lowest())), least_(most_) {}

  TREADLE_MATH void take(hn::Vec<D> x) {
    most_unsigned_ = hn::Max(most_unsigned_, as<std::uint16_t, D>(x));
    most_ = hn::Max(most_, as<std::int16_t, D>(x));
    least_ = hn::Min(least_, as<std::int16_t, D>(x));
  }
  TREADLE_MATH hn::Vec<D> result(int, float) const {
    const auto largest = hn::BitCast(Unsigned(), hn::IfNegativeThenElse(most_, least_, most_));
    return hn::BitCast(D(),
                       hn::IfThenElse(hn::Eq(most_unsigned_, lowest()), largest, most_unsigned_));
  }

 private:
  using Signed = hn::Repartition<std::int16_t, D>;
  using Unsigned = hn::Repartition<std::uint16_t, D>;
  static TREADLE_MATH hn::Vec<Unsigned> lowest() { return hn::Set(Unsigned(), NegativeInfinity); }

  hn::Vec<Unsigned> most_unsigned_;
  hn::Vec<Signed> most_;
  hn::Vec<Signed> least_;
};

/// Even and odd bytes are summed apart, so that none leaves its 32-bit lane.
template <class D, bool IsSigned>
class MeanByte {
 public:
  TREADLE_MATH MeanByte() : pairs_(hn::Zero(Shorts())), odd_(pairs_) {}

  TREADLE_MATH void take(hn::Vec<D> x) {
    const auto pairs = as<std::uint16_t, D>(IsSigned ? hn::Xor(x, hn::Set(D(), raise)) : x);
    pairs_ = hn::Add(pairs_, pairs);
    odd_ = hn::Add(odd_, hn::ShiftRight<8>(pairs));
  }
  TREADLE_MATH hn::Vec<D> result(int taps, float denominator) const {
    const hn::Repartition<std::int32_t, D> ints;
    const hn::Repartition<std::uint32_t, D> words;
    const hn::Repartition<float, D> floats;
    const auto mean = [&](auto sum) TREADLE_LAMBDA {
      const auto exact = hn::Sub(hn::BitCast(ints, sum), hn::Set(ints, taps * raise));
      const auto quotient = hn::Div(hn::ConvertTo(floats, exact), hn::Set(floats, denominator));
      return hn::And(hn::BitCast(words, hn::Add(quotient, hn::Set(floats, rounder))),
                     hn::Set(words, 0xff));
    };
    const auto means = [&](hn::Vec<Shorts> sums) TREADLE_LAMBDA {
      const auto both = hn::BitCast(words, sums);
      return hn::Or(mean(hn::And(both, hn::Set(words, 0xffff))),
                    hn::ShiftLeft<16>(mean(hn::ShiftRight<16>(both))));
    };
    const auto even = hn::Sub(pairs_, hn::ShiftLeft<8>(odd_));
    return hn::BitCast(D(), hn::Or(means(even), hn::ShiftLeft<8>(means(odd_))));
  }

 private:
  using Shorts = hn::Repartition<std::uint16_t, D>;
  static constexpr int raise = IsSigned ? 128 : 0;

  hn::Vec<Shorts> pairs_;  // It wraps, and is the even bytes' sum once the odd ones' is taken off.
  hn::Vec<Shorts> odd_;
};

template <class D, class Fold, int N>
TREADLE_MATH void fold_vectors(const PixelRow& row, PixelRow::Column column, std::int64_t at,
                               std::byte* out) {
  constexpr int size = hn::MaxLanes(D());
  Fold folds[N];
  for (const PixelRow::Input& input : row.rows) {
    const auto* in = reinterpret_cast<const std::uint8_t*>(input.start) + column.offset + at;
    for (int k = 0; k < column.taps; ++k, in += row.tap_step) {
      prefetch(in + prefetch_distance / 2, N * size);
      unrolled<N>([&](int u) TREADLE_LAMBDA { folds[u].take(hn::LoadU(D(), in + u * size)); });
    }
  }
  const int taps = static_cast<int>(row.rows.size()) * column.taps;
  unrolled<N>([&](int u) TREADLE_LAMBDA {
    put(folds[u].result(taps, row.denominator * column.denominator),
        reinterpret_cast<std::uint8_t*>(out) + at + u * size, row.streams);
  });
}

template <class D, class Fold>
HWY_NOINLINE void fold_pixels(const PixelRow& shared) {
  const PixelRow row = shared;
  std::byte* out = row.out;
  for (const PixelRow::Column column : row.columns) {
    for_each_group<4, hn::MaxLanes(D())>(
        row.pixel, [&](auto vectors, std::int64_t at) TREADLE_LAMBDA {
          fold_vectors<D, Fold, decltype(vectors)::value>(row, column, at, out);
        });
    out += row.pixel;
  }
}

/// Each output has one tap.
template <class D, bool Streams>
HWY_NOINLINE void copy_pixels(const PixelRow& shared) {
  constexpr int size = hn::MaxLanes(D());
  const PixelRow row = shared;
  const auto* first = reinterpret_cast<const std::uint8_t*>(row.rows[0].start);
  std::byte* out = row.out;
  for (const PixelRow::Column& column : row.columns) {
    const std::uint8_t* in = first + column.offset;
    for_each_group<4, size>(row.pixel, [&](auto vectors, std::int64_t at) TREADLE_LAMBDA {
      constexpr int n = decltype(vectors)::value;
      if constexpr (Streams) prefetch(in + at + prefetch_distance / 2, n * size);
      unrolled<n>([&](int u) TREADLE_LAMBDA {
        put(hn::LoadU(D(), in + at + u * size), out + at + u * size, Streams);
      });
    });
    out += row.pixel;
  }
}

using Wide = hn::ScalableTag<std::uint8_t>;
using Narrow = hn::FixedTag<std::uint8_t, PixelRow::least_pixel>;

bool is_wide(const PixelRow& row) {
  constexpr std::int64_t size = hn::MaxLanes(Wide());
  return row.streams ? row.pixel % size == 0 : row.pixel >= size;
}

template <template <class, auto> class Fold, auto Kind>
void fold_row(const PixelRow& row) {
  is_wide(row) ? fold_pixels<Wide, Fold<Wide, Kind>>(row)
               : fold_pixels<Narrow, Fold<Narrow, Kind>>(row);
}

void copy_row(const PixelRow& row) {
  if (is_wide(row))
    return row.streams ? copy_pixels<Wide, true>(row) : copy_pixels<Wide, false>(row);
  row.streams ? copy_pixels<Narrow, true>(row) : copy_pixels<Narrow, false>(row);
}

constexpr int summed_together = 4 * Real::lanes;

/// Sums with weights, whose elements are f32 only in registers.
template <class T>
void sum_row(const PixelRow& shared) {
  constexpr std::int64_t lead = prefetch_distance / 2 / sizeof(T);
  const PixelRow row = shared;
  const auto channels = static_cast<std::int64_t>(row.pixel / sizeof(T));
  auto* out = reinterpret_cast<T*>(row.out);
  for (const PixelRow::Column& column : row.columns) {
    const float denominator = row.denominator * column.denominator;
    for (std::int64_t next = 0; next < channels; next += summed_together) {
      const std::int64_t at = std::min(next, channels - summed_together);  // The last overlaps.
      Real sums[4] = {row.initial, row.initial, row.initial, row.initial};
      for (const PixelRow::Input& input : row.rows) {
        const std::byte* tap = input.start + column.offset;
        for (int k = 0; k < column.taps; ++k, tap += row.tap_step) {
          const T* in = reinterpret_cast<const T*>(tap) + at;
          const Real weight = input.weight * column.weights[std::min(k, 1)];
          prefetch(in + lead, summed_together);
          unrolled<4>([&](int u) TREADLE_LAMBDA {
            sums[u] = hn::MulAdd(load(in + u * Real::lanes).v, weight.v, sums[u].v);
          });
        }
      }
      if (denominator != 1)
        unrolled<4>([&](int u) TREADLE_LAMBDA { sums[u] = sums[u] / denominator; });
      const Ints no_random[4] = {ints(0), ints(0), ints(0), ints(0)};
      store4<T, Rounding::nearest_even>(sums, no_random, out + at,
                                        row.streams && channels % summed_together == 0);
    }
    out += channels;
  }
}

template <class T>
PixelFold fold_of(PixelWork work, std::int64_t channels) {
  if constexpr (sizeof(T) == 1) {
    if (work == PixelWork::largest) return fold_row<LargestByte, std::is_signed_v<T>>;
    if (work == PixelWork::mean) return fold_row<MeanByte, std::is_signed_v<T>>;
  } else if (work == PixelWork::largest) {
    constexpr std::uint16_t negative_infinity = std::is_same_v<T, half> ? 0xfc00 : 0xff80;
    return fold_row<LargestFloat, negative_infinity>;
  }
  return channels >= summed_together ? sum_row<T> : nullptr;
}

}  // namespace

PixelFold find_pixel_fold(PixelWork work, DType type, std::int64_t channels) {
  if (work == PixelWork::copy) return copy_row;
  switch (type) {
    case DType::u8: return fold_of<std::uint8_t>(work, channels);
    case DType::s8: return fold_of<std::int8_t>(work, channels);
    case DType::bf16: return fold_of<bfloat16>(work, channels);
    case DType::f16: return fold_of<half>(work, channels);
    default: return nullptr;
  }
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

PixelFold pixel_fold(std::int64_t target, PixelWork work, DType type, std::int64_t channels) {
  return TREADLE_FOR_TARGET(target, find_pixel_fold)(work, type, channels);
}

}  // namespace treadle::detail::cpu
#endif
