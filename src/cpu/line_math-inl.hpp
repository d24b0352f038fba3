// The CPU's shortcuts through the formulas of math/lines-inl.hpp. Each falls back on the formula
// itself where the values are hard.

#if defined(TREADLE_CPU_LINE_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_LINE_MATH_INL
#undef TREADLE_CPU_LINE_MATH_INL
#else
#define TREADLE_CPU_LINE_MATH_INL
#endif

#include "cpu/activations-inl.hpp"
#include "cpu/strip-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

template <class Math>
TREADLE_MATH Math math_of(const LineFormula& f) {
  Math math;
  math.f = f;
  return math;
}

/// Softmax of whole lines, which computes each exponential once and keeps it in the output.
struct KeptSoftmax : SoftmaxMath {
  template <class Batch>
  static TREADLE_MATH State sum(Batch& strip, const Given&) {
    const Real top = finite(largest<false>(strip));
    return {top,
            keep_and_sum(strip, [&](Real x) TREADLE_LAMBDA { return scaled_exp(below(x, top)); })};
  }

  template <class Batch, class Exp>
  static TREADLE_MATH Real keep_and_sum(Batch& strip, const Exp& exp_of) {
    const auto add = [&](Terms<1>& sum, const Element& e) TREADLE_LAMBDA {
      const Real power = exp_of(e.x);
      sum[0] = sum[0] + power;
      return power;
    };
    const auto join = [](Terms<1> a, Terms<1> b) TREADLE_LAMBDA { return added(a, b); };
    return strip.template fold_and_write<true>(Terms<1>{{0.0F}}, add, join)[0];
  }

  /// exp(x) * 2^32 for x <= 0, which is a normal float wherever the quotient is not 0.
  static TREADLE_MATH Real scaled_exp(Real x) {
    constexpr float lowest = -110.2F;  // Its exponent's field is 0.
    const PowerOfTwo<5, 32> e(at_least(x, Real(lowest)), log2_e);
    return e.fraction * e.whole;
  }

  template <bool>
  static TREADLE_MATH Real apply(const Element& e, const Factors& k) {
    return e.x * k.factor;
  }
};

/// Leaves out the care for infinities where the largest element is finite.
struct QuickLogSoftmax : SoftmaxMath {
  template <class Batch>
  static TREADLE_MATH State sum(Batch& strip, const Given& given) {
    const Real max = largest<false>(strip);
    if (!all(abs(max) < infinity)) return SoftmaxMath::sum(strip, given);
    const auto add = [&](Terms<1>& s, const Element& e) TREADLE_LAMBDA {
      const PowerOfTwo<5> power(at_least(e.x - max, Real(-88.0F)), log2_e);
      s[0] = fma(power.fraction, power.whole, s[0]);
    };
    return {max, sums_of<1>(strip, add)[0]};
  }
};

/// Sums once, about a sample's mean, and starts again only if that cancels or overflows.
struct QuickNormalize : Normalize {
  static TREADLE_MATH bool is_sound(const State& s, const Terms<2>& about) {
    return all(about[1] <= at_most(s.squares * 4.0F, Real(huge * huge)));
  }

  template <class Batch>
  TREADLE_MATH State sum(Batch& strip, const Given& given) const {
    const Real count = strip.count();
    if (hn::GetLane(count.v) >= 16) {
      const Real guess = strip.sample();
      const Terms<2> about = sums_about(strip, guess);
      const State s = centred(count, quick_reciprocal(count), guess, about);
      if (is_sound(s, about)) return s;
    }
    return Normalize::sum(strip, given);
  }
};

/// Leaves out the arithmetic of a mean that is 0.
struct QuickRms : Normalize {
  template <class Batch>
  TREADLE_MATH State sum(Batch& strip, const Given& given) const {
    const auto add = [](Terms<1>& s, const Element& e)
                         TREADLE_LAMBDA { s[0] = fma(e.x, e.x, s[0]); };
    const Real squares = sums_of<1>(strip, add)[0];
    if (!all(squares < huge * huge)) return Normalize::sum(strip, given);
    return {strip.count(), 0.0F, 0.0F, squares};
  }

  template <bool>
  static TREADLE_MATH Real apply(const Element& e, const Factors& k) {
    return fma(e.x * k.factor, e.scale, e.shift);
  }
};

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
