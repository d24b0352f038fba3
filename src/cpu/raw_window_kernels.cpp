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

/// The weighted sums of `summed_together` channels. Bytes and bf16 are dealt out to the four
/// vectors so that none leaves its 32-bit lane.
template <class T>
class ChannelSums {
 public:
  TREADLE_MATH explicit ChannelSums(Real initial) : sums_{initial, initial, initial, initial} {}

  TREADLE_MATH void take(const T* in, Real weight) {
    unrolled<4>([&](int u)
                    TREADLE_LAMBDA { sums_[u] = hn::MulAdd(part(in, u).v, weight.v, sums_[u].v); });
  }

  TREADLE_MATH void store(T* out, bool streams) const {
    constexpr Rounding mode = Rounding::nearest_even;
    if constexpr (std::is_same_v<T, bfloat16>) {
      unrolled<2>([&](int u) TREADLE_LAMBDA {
        const auto even = hn::BitCast(BitsTag(), round_to_bf16<mode>(sums_[2 * u], ints(0)));
        const Ints odd = round_to_bf16<mode>(sums_[2 * u + 1], ints(0));
        put(hn::OrAnd(hn::BitCast(IntTag(), hn::ShiftRight<16>(even)), odd, upper_halves()),
            out + 2 * u * Real::lanes, streams);
      });
    } else if constexpr (sizeof(T) == 1) {
      // Weights add up to 1, so nothing saturates.
      const auto byte = [&]<int U>(Constant<U>) TREADLE_LAMBDA {
        const Real rounded = hn::MulAdd(sums_[U].v, Real(1 / unit(U)).v, Real(rounder).v);
        return hn::ShiftLeft<8 * U>(U == 3 ? bits_of(rounded)
                                           : hn::And(bits_of(rounded), ints(0xff)));
      };
      put(hn::Or(hn::Or3(byte(Constant<0>{}), byte(Constant<1>{}), byte(Constant<2>{})),
                 byte(Constant<3>{})),
          out, streams);
    } else {
      const Ints no_random[4] = {ints(0), ints(0), ints(0), ints(0)};
      store4<T, mode>(sums_, no_random, out, streams);
    }
  }

  TREADLE_MATH void scale(Real factor) {
    unrolled<4>([&](int u) TREADLE_LAMBDA { sums_[u] = sums_[u] * factor; });
  }

 private:
  static TREADLE_MATH Ints upper_halves() { return ints(-(1 << 16)); }

  /// What a 1 in byte number u counts for in its sum.
  static constexpr float unit(int u) {
    return std::is_unsigned_v<T> && u < 3 ? static_cast<float>(1 << 8 * u) : 1;
  }

  static TREADLE_MATH Real part(const T* in, int u) {
    if constexpr (std::is_same_v<T, bfloat16>) {
      const auto shorts = hn::LoadU(
          ShortTag(), reinterpret_cast<const std::int16_t*>(in) + u / 2 * 2 * Real::lanes);
      const Ints pairs = hn::BitCast(IntTag(), shorts);
      return from_bits(u % 2 == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, upper_halves()));
    } else if constexpr (sizeof(T) == 1) {
      const Ints quads = hn::BitCast(IntTag(), hn::LoadU(hn::ScalableTag<T>(), in));
      const Ints top = hn::ShiftRight<24>(hn::ShiftLeftSame(quads, 24 - 8 * u));
      const Ints unsigned_top =
          hn::BitCast(IntTag(), hn::ShiftRight<24>(hn::BitCast(BitsTag(), quads)));
      return hn::ConvertTo(FloatTag(), std::is_signed_v<T> ? top
                                       : u == 3            ? unsigned_top
                                                           : hn::And(quads, ints(0xff << 8 * u)));
    } else {
      return load(in + u * Real::lanes);
    }
  }

  Real sums_[4];
};

/// Sums with weights, whose elements are f32 only in registers.
template <class T, bool Streams>
HWY_NOINLINE void sum_pixels(const PixelRow& shared) {
  constexpr std::int64_t lead = prefetch_distance / 2 / sizeof(T);
  const PixelRow row = shared;
  const auto channels = static_cast<std::int64_t>(row.pixel / sizeof(T));
  auto* out = reinterpret_cast<T*>(row.out);
  for (const PixelRow::Column& column : row.columns) {
    // A mean's last place in f32 is far below that of 16 bits, so a product will do.
    const float denominator = row.denominator * column.denominator;
    const auto sum = [&](const auto& for_each_tap) TREADLE_LAMBDA {
      for (std::int64_t next = 0; next < channels; next += summed_together) {
        const std::int64_t at = std::min(next, channels - summed_together);  // The last overlaps.
        ChannelSums<T> sums(row.initial);
        for_each_tap([&](const std::byte* tap, Real weight) TREADLE_LAMBDA {
          const T* in = reinterpret_cast<const T*>(tap) + at;
          if (sizeof(T) < 4 || Streams) prefetch(in + lead, summed_together);
          sums.take(in, weight);
        });
        if (sizeof(T) == 2 && denominator != 1) sums.scale(1 / denominator);
        sums.store(out + at, Streams);
      }
    };
    if (row.rows.size() == 2 && column.taps == 2) {
      // The commonest window has its taps in registers.
      const std::byte* taps[4];
      Real weights[4];
      unrolled<4>([&](int k) TREADLE_LAMBDA {
        taps[k] = row.rows[k / 2].start + column.offset + k % 2 * row.tap_step;
        weights[k] = row.rows[k / 2].weight * column.weights[k % 2];
      });
      sum([&](const auto& take) TREADLE_LAMBDA {
        unrolled<4>([&](int k) TREADLE_LAMBDA { take(taps[k], weights[k]); });
      });
    } else {
      sum([&](const auto& take) TREADLE_LAMBDA {
        for (const PixelRow::Input& input : row.rows) {
          const std::byte* tap = input.start + column.offset;
          Real weight = input.weight * column.weights[0];
          const Real later = input.weight * column.weights[1];
          for (int k = 0; k < column.taps; ++k, tap += row.tap_step, weight = later)
            take(tap, weight);
        }
      });
    }
    out += channels;
  }
}

template <class T>
void sum_row(const PixelRow& row) {
  const bool streams = row.streams && row.pixel % (summed_together * sizeof(T)) == 0;
  streams ? sum_pixels<T, true>(row) : sum_pixels<T, false>(row);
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
    case DType::f32:
      return work == PixelWork::weighted_sum && channels >= summed_together ? sum_row<float>
                                                                            : nullptr;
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
