// Loops over a contiguous run of a tensor, which convert as they load and store. With the
// arithmetic in the same loop, it overlaps the memory's work, and no buffer lies between.

#if defined(TREADLE_CPU_RUNS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_RUNS_INL
#undef TREADLE_CPU_RUNS_INL
#else
#define TREADLE_CPU_RUNS_INL
#endif

#include <algorithm>

#include "cpu/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

/// Fused only where the processor can.
TREADLE_MATH Real multiply_add(Real a, Real b, Real c) { return hn::MulAdd(a.v, b.v, c.v); }

/// Loads of a whole vector, and of the first `count` lanes of one.
struct WholeVector {
  static constexpr std::int64_t count = Real::lanes;

  template <class T>
  TREADLE_MATH Real operator()(const T* from) const {
    return load(from);
  }
  static TREADLE_MATH Real keep(Real x) { return x; }
};

struct PartVector {
  std::int64_t count;

  template <class T>
  TREADLE_MATH Real operator()(const T* from) const {
    return load(from, count);
  }
  TREADLE_MATH Real keep(Real x) const {
    return hn::IfThenElseZero(hn::FirstN(FloatTag(), count), x.v);
  }
};

/// Calls `visit(offset, chain, loader)` for each vector of a run. Four chains hide the latency, and
/// chain 0 is only ever the first of four vectors.
template <class Visit>
TREADLE_MATH void for_each_vector(std::int64_t count, const Visit& visit) {
  std::int64_t i = 0;
  for (; i + 4 * Real::lanes <= count; i += 4 * Real::lanes) {
    HWY_UNROLL(4)
    for (int j = 0; j < 4; ++j) visit(i + j * Real::lanes, j, WholeVector{});
  }
  for (; i + Real::lanes <= count; i += Real::lanes) visit(i, 1, WholeVector{});
  if (i < count) visit(i, 2, PartVector{count - i});
}

/// Asks for four vectors at `from`, once in four chains.
template <class T>
TREADLE_MATH void prefetch_chain(const T* from, int chain) {
  if (chain == 0) prefetch(from, 4 * Real::lanes);
}

/// Where to ask for memory while a loop reads at `from`.
template <class T>
TREADLE_MATH const T* ahead(const T* from) {
  constexpr std::int64_t lead = prefetch_distance / sizeof(T);
  return from + lead;
}

/// Rounds floats to bf16 from their upper and lower halves, and so twice as many at a time.
template <class V>
TREADLE_MATH V round_halves(V upper, V lower) {
  const hn::DFromV<V> tag;
  const V with_parity = hn::Or(lower, hn::And(upper, hn::Set(tag, 1)));
  const Shorts kept = hn::BitCast(ShortTag(), upper);
#if HWY_TARGET == HWY_AVX3
  const auto carries = hn::RebindMask(ShortTag(), hn::Gt(with_parity, hn::Set(tag, 0x8000)));
  const Shorts sum = hn::MaskedSatAddOr(kept, carries, kept, hn::Set(ShortTag(), 1));
#else
  const auto excess = hn::BitCast(ShortTag(), hn::Xor(with_parity, hn::Set(tag, 0x8000)));
  const Shorts carry = hn::VecFromMask(ShortTag(), hn::Gt(excess, hn::Zero(ShortTag())));
  const Shorts sum = hn::SaturatedSub(kept, carry);
#endif
  // Neither sign's last NaN may wrap.
  return hn::Max(hn::BitCast(tag, sum), upper);
}

/// Two vectors of results, rounded to nearest even. A NaN must be quiet, and may keep its payload.
template <class T>
TREADLE_MATH Shorts rounded_pair(Real first, Real second) {
  const hn::RebindToUnsigned<ShortTag> tag;
  if constexpr (std::is_same_v<T, bfloat16>) {
    const auto a = hn::BitCast(tag, first.v);
    const auto b = hn::BitCast(tag, second.v);
    // Both halves share the moves across the vector, which are dear.
#if HWY_TARGET == HWY_AVX3
    const auto swap =
        hn::Dup128VecFromValues(tag, 0x302, 0x100, 0x706, 0x504, 0xb0a, 0x908, 0xf0e, 0xd0c);
    constexpr __mmask64 even = 0x3333333333333333;
    using V = decltype(a);
    const auto in_turns = round_halves(V{_mm512_mask_shuffle_epi8(b.raw, even, a.raw, swap.raw)},
                                       V{_mm512_mask_shuffle_epi8(a.raw, ~even, b.raw, swap.raw)});
    const auto lanes = hn::Iota(tag, 0);
    const auto order = hn::Or(hn::Add(lanes, lanes), hn::ShiftRight<4>(lanes));
    return Shorts{_mm512_permutexvar_epi16(order.raw, in_turns.raw)};
#elif HWY_TARGET == HWY_AVX2
    const hn::Repartition<std::uint64_t, ShortTag> quads;
    const auto order =
        hn::Dup128VecFromValues(tag, 0x302, 0x706, 0xb0a, 0xf0e, 0x100, 0x504, 0x908, 0xd0c);
    const auto p = hn::BitCast(quads, hn::TableLookupBytes(a, order));
    const auto q = hn::BitCast(quads, hn::TableLookupBytes(b, order));
    const auto mixed = round_halves(hn::BitCast(tag, hn::InterleaveLower(quads, p, q)),
                                    hn::BitCast(tag, hn::InterleaveUpper(quads, p, q)));
    return Shorts{_mm256_permute4x64_epi64(mixed.raw, 0xd8)};
#else
    return hn::BitCast(ShortTag(),
                       round_halves(hn::ConcatOdd(tag, b, a), hn::ConcatEven(tag, b, a)));
#endif
  } else if constexpr (native_f16) {
    return to_halves<Rounding::nearest_even>(first, second);
  } else {
    return hn::BitCast(ShortTag(),
                       hn::OrderedDemote2To(tag, narrow<T, Rounding::nearest_even>(first, ints(0)),
                                            narrow<T, Rounding::nearest_even>(second, ints(0))));
  }
}

/// Stores `count` results, or a whole vector if that is fewer.
template <class T>
TREADLE_MATH void store_results(Real y, T* to, std::int64_t count) {
  const auto store = [&](auto lanes) TREADLE_LAMBDA {
    const hn::DFromV<decltype(lanes)> tag;
    auto* place = reinterpret_cast<hn::TFromV<decltype(lanes)>*>(to);
    count >= Real::lanes ? hn::StoreU(lanes, tag, place) : hn::StoreN(lanes, tag, place, count);
  };
  if constexpr (std::is_same_v<T, float>) {
    store(y.v);
  } else {
    store(hn::LowerHalf(rounded_pair<T>(y, y)));
  }
}

template <class T>
TREADLE_MATH void store_results(const Real (&y)[4], T* to, bool streaming) {
  HWY_UNROLL(4)
  for (int j = 0; j < 4; ++j) {
    if constexpr (std::is_same_v<T, float>) {
      put(y[j].v, to + j * Real::lanes, streaming);
    } else if (j % 2 == 0) {
      put(rounded_pair<T>(y[j], y[j + 1]), to + j * Real::lanes, streaming);
    }
  }
}

/// Stores `compute(offset, chain, loader)` for a run of a floating-point tensor, with chains as in
/// `for_each_vector`. The run may be an input too. With `streaming`, it goes past the cache unless
/// few of its cache lines are whole. Otherwise it asks for the memory `lead` elements further on.
template <class T, class Compute>
TREADLE_MATH void write_run(T* to, std::int64_t count, bool streaming, const Compute& compute,
                            std::int64_t lead = prefetch_distance / sizeof(T)) {
  constexpr int group = 4 * Real::lanes;
  constexpr std::int64_t long_run = 512 / sizeof(T);
  const std::int64_t head = bytes_to_line(to) / sizeof(T);
  streaming = streaming && (head == 0 || count >= long_run);
  // The same code serves the vectors before the first whole line and those after the last.
  for (std::int64_t i = 0, stop = streaming ? head : 0;; stop = count) {
    HWY_UNROLL(1)
    for (; i < stop; i += Real::lanes) {
      store_results(compute(i, 1, PartVector{stop - i}), to + i, stop - i);
    }
    if (stop == count) return;
    for (i = stop; i + group <= count; i += group) {
      Real y[4];
      HWY_UNROLL(4)
      for (int j = 0; j < 4; ++j) y[j] = compute(i + j * Real::lanes, j, WholeVector{});
      if (streaming) {
        store_results(y, to + i, true);
      } else {
        prefetch(to + i + lead, group);
        store_results(y, to + i, false);
      }
    }
  }
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
