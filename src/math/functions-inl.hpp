// The eltwise and binary functions. Included like elementary-inl.hpp, and after it.
//
// NaN goes through every function, and an infinite input gives the limit. `Quick` is for results
// that go straight to a 16-bit type: it gives up the last bits of f32 and results under 2^-119.

/// x * gate, where a gate of 0 wins over an infinite x.
TREADLE_MATH Real gated(Real x, Real gate) { return select(gate == 0.0F, Real(0.0F), x * gate); }

/// The logistic function at a point, and its derivative there.
struct Logistic {
  Real value;
  Real slope;
};

TREADLE_MATH Real exp_of_minus_abs(Precise z) {
  return bounded_exp(-abs(z.high), select(z.high < 0.0F, z.low, -z.low));
}

/// At z, given e = exp(-|z|).
TREADLE_MATH Logistic logistic(Real z, Real e) {
  return {select(z < 0.0F, e, Real(1.0F)) / (e + 1.0F), e / fma(e, e + 2.0F, Real(1.0F))};
}

TREADLE_MATH Logistic logistic(Real z) { return logistic(z, bounded_exp(copysign(z, -1.0F))); }

/// At a * b.
template <bool Quick>
TREADLE_MATH Logistic logistic_of_product(Real a, Real b) {
  if constexpr (Quick) {
    const Real value = quick_reciprocal(quick_exp2(a * (b * -log2_e)) + 1.0F);
    return {value, fma(-value, value, value)};
  } else {
    return logistic(a * b);
  }
}

// gelu_tanh(x) = x * logistic(x * (gelu_linear + gelu_cubic * x^2))
inline constexpr float gelu_linear = 1.59576912F;
inline constexpr float gelu_cubic = 0.0713548163F;
/// Beyond this the normal distribution's tail is 0 in f32.
inline constexpr float gelu_limit = 15;

/// The chance that a standard normal value exceeds t >= 0, within 2^-23: a minimax fit of its log.
TREADLE_MATH Real normal_tail(Real t) {
  return quick_exp2(polynomial(t, -9.26777375e-07F, 1.70360327e-05F, -8.51601799e-05F,
                               -0.00036269243F, 0.00732763577F, -0.0526535325F, -0.45916602F,
                               -1.15110886F, -1.0F));
}

/// x > 0 ? x : x * slope
template <class T>
TREADLE_MATH T prelu(T x, T slope) {
  return select(x > T(0), x, select((slope == T(0)) & (x < T(0)), T(0), x * slope));
}

template <EltwiseAlg Alg, bool Quick, class T, class Scalar>
TREADLE_MATH T eltwise(T x, Scalar alpha, Scalar beta) {
  using A = EltwiseAlg;
  if constexpr (Alg == A::abs) {
    return abs(x);
  } else if constexpr (Alg == A::clip || Alg == A::clip_v2) {
    return clamp(x, T(alpha), T(beta));
  } else if constexpr (Alg == A::linear) {
    return fma(x, T(alpha), T(beta));
  } else if constexpr (Alg == A::relu) {
    return alpha == 0 ? at_least(x, T(0)) : select(x > T(0), x, x * T(alpha));
  } else if constexpr (Alg == A::round) {
    return nearest(x);
  } else if constexpr (Alg == A::square) {
    return x * x;
  } else if constexpr (Alg == A::elu) {
    return select(x > 0.0F, x, expm1(at_most(x, T(0.0F))) * alpha);
  } else if constexpr (Alg == A::exp) {
    return exp(x);
  } else if constexpr (Alg == A::gelu_erf) {
    const T t = at_most(abs(x), T(gelu_limit));
    return fma(-t, normal_tail(t), at_least(x, T(0.0F)));
  } else if constexpr (Alg == A::gelu_tanh) {
    return gated(x, logistic_of_product<Quick>(x, fma(x * x, T(gelu_cubic), T(gelu_linear))).value);
  } else if constexpr (Alg == A::hardsigmoid) {
    return clamp(fma(x, T(alpha), T(beta)), T(0.0F), T(1.0F));
  } else if constexpr (Alg == A::hardswish) {
    return gated(x, eltwise<A::hardsigmoid, Quick>(x, alpha, beta));
  } else if constexpr (Alg == A::log) {
    return log(x);
  } else if constexpr (Alg == A::logistic) {
    return logistic(x).value;
  } else if constexpr (Alg == A::mish) {
    const T e = bounded_exp(at_most(x, T(20.0F)));
    const T n = e * (e + 2.0F);  // tanh(log(1 + e)) = n / (n + 2)
    return gated(x, n / (n + 2.0F));
  } else if constexpr (Alg == A::pow) {
    return scaled_pow(alpha, x, beta);
  } else if constexpr (Alg == A::soft_relu) {
    const Precise z = exp_argument(x, alpha);
    return select(z.high > 0.0F, x, T(0.0F)) + log1p(exp_of_minus_abs(z)) / alpha;
  } else if constexpr (Alg == A::sqrt) {
    return sqrt(x);
  } else if constexpr (Alg == A::swish) {
    return gated(x, logistic_of_product<Quick>(x, alpha).value);
  } else {
    static_assert(Alg == A::tanh);
    const T t = expm1(at_most(abs(x), T(10.0F)) * 2.0F);
    return copysign(t / (t + 2.0F), x);
  }
}

/// `value`, or x if that is a NaN.
TREADLE_MATH Real unless_nan(Real x, Real value) { return select(is_nan(x), x, value); }

template <EltwiseAlg Alg, bool Quick>
TREADLE_MATH Real derivative(Real x, float alpha, float beta) {
  using A = EltwiseAlg;
  const Real zero = 0.0F;
  const Real one = 1.0F;
  if constexpr (Alg == A::abs) {
    return select(x > zero, one, select(x < zero, -one, x));
  } else if constexpr (Alg == A::clip) {
    return unless_nan(x, select((x > alpha) & (x <= beta), one, zero));
  } else if constexpr (Alg == A::clip_v2) {
    return unless_nan(x, select((x > alpha) & (x < beta), one, zero));
  } else if constexpr (Alg == A::elu) {
    return select(x > zero, one, exp(x) * alpha);
  } else if constexpr (Alg == A::exp) {
    return exp(x);
  } else if constexpr (Alg == A::gelu_erf) {
    const Real t = at_most(abs(x), Real(gelu_limit));
    const Real density = quick_exp2(t * t * (-0.5F * log2_e));
    const Real below_zero = fma(t * -0.398942280F, density, normal_tail(t));
    return select(x > zero, one - below_zero, below_zero);
  } else if constexpr (Alg == A::gelu_tanh) {
    const Real t = clamp(x, Real(-gelu_limit), Real(gelu_limit));
    const Real square = t * t;
    const Logistic s = logistic_of_product<Quick>(t, fma(square, gelu_cubic, gelu_linear));
    return fma(t * fma(square, 3 * gelu_cubic, gelu_linear), s.slope, s.value);
  } else if constexpr (Alg == A::hardsigmoid || Alg == A::hardswish) {
    const Real v = fma(x, alpha, beta);
    const Real inside = Alg == A::hardswish ? fma(x, 2 * alpha, beta) : Real(alpha);
    const Real above = Alg == A::hardswish ? one : zero;
    return unless_nan(x, select(v <= zero, zero, select(v >= one, above, inside)));
  } else if constexpr (Alg == A::linear) {
    return alpha;
  } else if constexpr (Alg == A::log) {
    return one / x;
  } else if constexpr (Alg == A::logistic) {
    return logistic(x).slope;
  } else if constexpr (Alg == A::mish) {
    const Real t = clamp(x, Real(-104.0F), Real(20.0F));
    const Real e = bounded_exp(t);
    const Real n = e * (e + 2.0F);
    const Real divisor = n + 2.0F;
    return fma(t * 4.0F, fma(e, e, e) / divisor, n) / divisor;
  } else if constexpr (Alg == A::pow) {
    // beta - 1 may round, which the power would magnify.
    const float power = beta - 1;
    const float lost = beta > 1 || beta < -1 ? (beta - power) - 1 : beta - (power + 1);
    return beta == 0 ? zero : scaled_pow(alpha * beta, x, power, lost);
  } else if constexpr (Alg == A::relu) {
    return unless_nan(x, select(x > zero, one, Real(alpha)));
  } else if constexpr (Alg == A::soft_relu) {
    const Precise z = exp_argument(x, alpha);
    return logistic(z.high, exp_of_minus_abs(z)).value;
  } else if constexpr (Alg == A::sqrt) {
    return Real(0.5F) / sqrt(x);
  } else if constexpr (Alg == A::square) {
    return x * 2.0F;
  } else if constexpr (Alg == A::swish) {
    const Logistic s = logistic_of_product<Quick>(x, alpha);
    return s.value + gated(x * alpha, s.slope);
  } else if constexpr (Alg == A::tanh) {
    return logistic(x * 2.0F).slope * 4.0F;
  } else {
    static_assert(Alg == A::round);
    return zero;
  }
}

/// The derivative, given the function's result y. Validation lets no other function through.
template <EltwiseAlg Alg>
TREADLE_MATH Real derivative_from_dst(Real y, float alpha, float beta) {
  using A = EltwiseAlg;
  if constexpr (Alg == A::clip_v2 || Alg == A::relu) {
    return derivative<Alg, false>(y, alpha, beta);
  } else if constexpr (Alg == A::elu) {
    return select(y > 0.0F, Real(1.0F), y + alpha);
  } else if constexpr (Alg == A::logistic) {
    return y * (Real(1.0F) - y);
  } else if constexpr (Alg == A::sqrt) {
    return Real(0.5F) / y;
  } else if constexpr (Alg == A::tanh) {
    return fma(-y, y, Real(1.0F));
  } else {
    return y;
  }
}

template <BinaryAlg Alg, class T>
TREADLE_MATH T binary(T x, T y) {
  using A = BinaryAlg;
  if constexpr (Alg == A::add) {
    return x + y;
  } else if constexpr (Alg == A::sub) {
    return x - y;
  } else if constexpr (Alg == A::mul) {
    return x * y;
  } else if constexpr (Alg == A::div) {
    return x / y;
  } else if constexpr (Alg == A::min) {
    return select((x < y) | is_nan(x), x, y);
  } else if constexpr (Alg == A::max) {
    return select((x > y) | is_nan(x), x, y);
  } else if constexpr (Alg == A::eq) {
    return select(x == y, T(1), T(0));
  } else if constexpr (Alg == A::ne) {
    return select(x == y, T(0), T(1));
  } else if constexpr (Alg == A::lt) {
    return select(x < y, T(1), T(0));
  } else if constexpr (Alg == A::le) {
    return select(x <= y, T(1), T(0));
  } else if constexpr (Alg == A::gt) {
    return select(x > y, T(1), T(0));
  } else {
    static_assert(Alg == A::ge);
    return select(x >= y, T(1), T(0));
  }
}
