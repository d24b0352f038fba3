// The forms of `FusedActivation` for a result of type T. They take half the instructions of
// math/'s, since they use the room that the accuracy rules leave a function that cancels, and a
// short type.

#if defined(TREADLE_CPU_ACTIVATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_ACTIVATIONS_INL
#undef TREADLE_CPU_ACTIVATIONS_INL
#else
#define TREADLE_CPU_ACTIVATIONS_INL
#endif

#include "cpu/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

/// The least degree of `PowerOfTwo` that leaves a T well within its last place.
template <class T>
inline constexpr int exp_degree = std::is_same_v<T, float>  ? 5
                                  : std::is_same_v<T, half> ? 4
                                                            : 3;

/// 2^(a * b + Shift) = fraction * whole, for an exponent from -127, which gives 0, to 128, which
/// gives infinity. Degrees 3, 4 and 5 are within 2^-13, 2^-18 and 2^-22.
template <int Degree, int Shift = 0>
struct PowerOfTwo {
  TREADLE_MATH PowerOfTwo(Real a, Real b) {
    constexpr float bias = rounder + 127 + Shift;
    const Real shifted = fma(a, b, Real(bias));
    const Real r = fma(a, b, bias - shifted);
    whole = low_bits_as_exponent(shifted);
    if constexpr (Degree == 3) {
      fraction = polynomial(r, 0.0550089106F, 0.242210969F, 0.693282962F, 1.0F);
    } else if constexpr (Degree == 4) {
      fraction = polynomial(r, 0.00958286878F, 0.0559064262F, 0.240240976F, 0.693124175F, 1.0F);
    } else {
      fraction = polynomial(r, 0.0013264739F, 0.00967151672F, 0.0555073358F, 0.240222424F,
                            0.693147004F, 1.0F);
    }
  }

  Real fraction;
  Real whole;
};

/// For a positive limit, which a NaN may become too. More of the processor's units compare
/// integers.
TREADLE_MATH Real cut_at(Real x, Real limit) {
  return HWY_NATIVE_FMA ? from_bits(hn::Min(bits_of(x), bits_of(limit))) : at_most(x, limit);
}

/// Swish or gelu_tanh: x * logistic(x * (linear + cubic * x^2)).
template <class T, bool Cubic>
class LogisticGate {
 public:
  // At `low_` the gate is exactly 0, and at `high_` its exponential is still in range.
  TREADLE_MATH explicit LogisticGate(float alpha)
      : linear_(Cubic ? gelu_linear : alpha),
        exponent_(linear_ * -log2_e),
        low_(Cubic ? -10.06F : 128 / (alpha * -log2_e)),
        high_(Cubic ? 9.9F : 80 / alpha) {}

  TREADLE_MATH Real operator()(Real x) const {
    x = at_least(x, low_);
    return x / reciprocal_gate<exp_degree<T>>(cut_at(x, high_));
  }

  /// Only for a 16-bit T.
  TREADLE_MATH Real derivative(Real x) const {
    const Real t = clamp(x, low_, high_);
    // Where the derivative crosses 0, no type is short.
    const Real gate = quick_reciprocal(reciprocal_gate<4>(t));
    const Real inner = t * (Cubic ? multiply_add(t * t, 3 * gelu_cubic, linear_) : linear_);
    return multiply_add(inner, hn::NegMulAdd(gate.v, gate.v, gate.v), gate);
  }

 private:
  template <int Degree>
  TREADLE_MATH Real reciprocal_gate(Real t) const {
    const PowerOfTwo<Degree> e(
        t, Cubic ? multiply_add(t * t, gelu_cubic * -log2_e, exponent_) : exponent_);
    return multiply_add(e.fraction, e.whole, 1.0F);
  }

  Real linear_;
  Real exponent_;
  Real low_;
  Real high_;
};

/// The normal distribution's tail at t is 1 / (2 * (1 + q)^32) within 2^-23, for a polynomial q.
TREADLE_MATH Real fused_gelu_erf(Real x) {
  const Real t = cut_at(abs(x), 64.0F);
  Real q = t * polynomial(t, 2.00489685e-05F, -8.11340433e-05F, 0.00139278674F, 0.0102565046F,
                          0.0249339845F);
  // The first squarings leave out the 1, beside which q would lose its last bits.
  q = q * (q + 2.0F);
  q = q * (q + 2.0F);
  const Real eighth = multiply_add(q, q + 2.0F, 1.0F);
  const Real sixteenth = eighth * eighth;
  return at_least(x, Real(0.0F)) - t / ((sixteenth + sixteenth) * sixteenth);
}

template <FusedActivation::Kind Kind, class T>
TREADLE_MATH auto fused_activation(float alpha) {
  using K = FusedActivation::Kind;
  if constexpr (Kind == K::swish || Kind == K::gelu_tanh) {
    return LogisticGate<T, Kind == K::gelu_tanh>(alpha);
  } else {
    return [](Real x) TREADLE_LAMBDA {
      return Kind == K::none ? x : Kind == K::relu ? at_least(x, Real(0.0F)) : fused_gelu_erf(x);
    };
  }
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
