// Sums across the lanes of four vectors at once, which share their shuffles.

#if defined(TREADLE_CPU_LANE_SUMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_LANE_SUMS_INL
#undef TREADLE_CPU_LANE_SUMS_INL
#else
#define TREADLE_CPU_LANE_SUMS_INL
#endif

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

/// In each four lanes: the sums of a's, b's, c's and d's.
TREADLE_MATH hn::Vec<FloatTag> sum_quads(Real a, Real b, Real c, Real d) {
  const auto fold = [](auto tag, Real one, Real other) TREADLE_LAMBDA {
    const auto x = hn::BitCast(tag, one.v);
    const auto y = hn::BitCast(tag, other.v);
    return hn::Add(hn::BitCast(FloatTag(), hn::InterleaveLower(tag, x, y)),
                   hn::BitCast(FloatTag(), hn::InterleaveUpper(tag, x, y)));
  };
  return fold(hn::Repartition<std::uint64_t, FloatTag>(), fold(FloatTag(), a, b),
              fold(FloatTag(), c, d));
}

/// The sums of all lanes of four vectors.
template <class V>
TREADLE_MATH hn::Vec128<float> sum_lanes(const V* vectors) {
  const auto halve = [](auto x) TREADLE_LAMBDA {
    if constexpr (sizeof x > sizeof(hn::Vec128<float>)) {
      const hn::Half<hn::DFromV<decltype(x)>> half;
      return hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x));
    } else {
      return x;
    }
  };
  return halve(halve(sum_quads(vectors[0], vectors[1], vectors[2], vectors[3])));
}

TREADLE_MATH void store_four_sums(const Real (&vectors)[4], float* out) {
  hn::StoreU(sum_lanes(vectors), hn::Full128<float>(), out);
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
