// Loops whose counts are constants, for kernels that keep arrays in registers.

#if defined(TREADLE_CPU_UNROLLED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_UNROLLED_INL
#undef TREADLE_CPU_UNROLLED_INL
#else
#define TREADLE_CPU_UNROLLED_INL
#endif

#include <algorithm>

#include "cpu/convert-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

/// Calls `visit(i)` for i from 0 to N - 1.
template <int N, class Visit>
TREADLE_MATH void unrolled(const Visit& visit) {
  HWY_UNROLL(24)
  for (int i = 0; i < N; ++i) visit(i);
}

/// Keeps the compiler from loading a vector again for each use.
TREADLE_MATH hn::Vec<FloatTag> in_register(hn::Vec<FloatTag> x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(x.raw));
#endif
  return x;
}

/// Visits a constant from 1 to `Most`.
template <int Most, class Visit>
TREADLE_MATH void with_count(std::int64_t count, const Visit& visit) {
  if constexpr (Most > 1) {
    if (count < Most) return with_count<Most - 1>(count, visit);
  }
  visit(Constant<Most>{});
}

/// Calls `visit(Constant<N>, at)` for groups of N vectors, `Most` or a lower power of two, that
/// cover `size` elements. The last overlaps the one before, if there is one.
template <int Most, int Lanes = Real::lanes, class Size, class Visit>
TREADLE_MATH void for_each_group(Size size, const Visit& visit) {
  std::int64_t at = 0;
  for (; at + Most * Lanes <= size; at += Most * Lanes) visit(Constant<Most>{}, at);
  if constexpr (Most > 4) {
    for (; at + 4 * Lanes <= size; at += 4 * Lanes) visit(Constant<4>{}, at);
  }
  if constexpr (Most > 2) {
    for (; at + 2 * Lanes <= size; at += 2 * Lanes) visit(Constant<2>{}, at);
  }
  const std::int64_t last = std::max<Size>(size - Lanes, 0);
  for (; at < size; at += Lanes) visit(Constant<1>{}, std::min(at, last));
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
