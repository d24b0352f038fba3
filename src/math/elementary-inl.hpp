// exp, log and their kin, for a CPU's vectors and a GPU's floats alike.
//
// Highway compiles a function for an instruction set only if its text lies inside that set's
// namespace, so this file has no guard and no namespace. Whoever includes it first defines the
// qualifier TREADLE_MATH, the type Real, and on it:
//   select, is_nan, abs, copysign, nearest, sqrt
//   fma                  rounded once
//   at_most, at_least    clamps that keep a NaN
//   scale_by(x, n)       x * 2^n, for whole n from -160 to 160
//   split(x, exponent)   the m in [sqrt(1/2), sqrt(2)) with x = m * 2^exponent, for normal x > 0
//   quick_exp2           within 2^-22, and 0 where the result is subnormal
//   quick_reciprocal     within 2^-22

inline constexpr float infinity = __builtin_huge_valf();
inline constexpr float not_a_number = __builtin_nanf("");
inline constexpr float log2_e = 1.44269502F;
// ln 2 in two parts. The first is short, so that its product with an exponent is exact.
inline constexpr float ln2_high = 0.693145751953125F;
inline constexpr float ln2_low = 1.42860677e-6F;

template <class T>
TREADLE_MATH T clamp(T x, T low, T high) {
  return at_most(at_least(x, low), high);
}

/// Horner's rule; the highest power comes first.
template <class... Rest>
TREADLE_MATH Real polynomial(Real x, float first, Rest... rest) {
  Real sum = first;
  ((sum = fma(sum, x, Real(rest))), ...);
  return sum;
}

/// A value with more precision than one float: high + low.
struct Precise {
  Real high;
  Real low;
};

/// exp(x) = 2^exponent * (1 + excess)
struct Exponential {
  Real exponent;
  Real excess;
};

/// For |x| up to 200.
TREADLE_MATH Exponential reduce_exp(Real x, Real low) {
  const Real n = nearest(x * log2_e);
  const Real r = fma(n, Real(-ln2_high), x) + fma(n, Real(-ln2_low), low);
  const Real p =
      polynomial(r, 0.00138825132F, 0.00836659782F, 0.0416672006F, 0.166665435F, 0.49999997F);
  return {n, fma(r * r, p, r)};
}

/// exp(x + low), where `low` is a small correction to x.
TREADLE_MATH Real exp(Real x, Real low = 0.0F) {
  const Exponential e = reduce_exp(clamp(x, Real(-104.0F), Real(89.0F)), low);
  return scale_by(e.excess + 1.0F, e.exponent);
}

/// exp(x) - 1, for x up to 88.
TREADLE_MATH Real expm1(Real x) {
  const Exponential e = reduce_exp(at_least(x, Real(-20.0F)), 0.0F);
  const Real power = scale_by(1.0F, e.exponent);
  return fma(e.excess, power, power - 1.0F);
}

/// a * b as an argument of exp, which would magnify the product's rounding error.
TREADLE_MATH Precise exp_argument(Real a, Real b) {
  const Real high = a * b;
  return {high, select(abs(high) < 104.0F, fma(a, b, -high), Real(0.0F))};
}

/// log((2 + u) / (2 - u)) - u, by its series, for |u| up to 2/3.
TREADLE_MATH Real log_series(Real u) {
  const Real square = u * u;
  return u * square *
         polynomial(square, 1.0F / 245760, 1.0F / 53248, 1.0F / 11264, 1.0F / 2304, 1.0F / 448,
                    1.0F / 80, 1.0F / 12);
}

/// log(1 + x), for x from 0 to 1.
TREADLE_MATH Real log1p(Real x) {
  const Real u = x / fma(x, Real(0.5F), Real(1.0F));
  return u + log_series(u);
}

/// log(x) to about 30 bits, for finite x > 0.
TREADLE_MATH Precise precise_log(Real x) {
  const auto subnormal = x < 0x1p-126F;
  Real exponent = 0.0F;
  const Real f = split(select(subnormal, x * 0x1p24F, x), exponent) - 1.0F;
  exponent = select(subnormal, exponent - 24.0F, exponent);

  // u = f / (1 + f / 2), and what its two roundings lost.
  const Real half_f = f * 0.5F;
  const Real divisor = half_f + 1.0F;
  const Real reciprocal = quick_reciprocal(divisor);
  const Real u = f * reciprocal;
  const Real lost = fma(-u, half_f - (divisor - 1.0F), fma(-u, divisor, f)) * reciprocal;

  const Real whole = exponent * ln2_high;
  const Real high = whole + u;
  const Real small = fma(exponent, Real(ln2_low), fma(lost * 0.25F, u * u, lost));
  const Real low = ((whole - high) + u) + (log_series(u) + small);
  const Real sum = high + low;
  return {sum, (high - sum) + low};
}

TREADLE_MATH Real log(Real x) {
  const Real edge = select(x == 0.0F, Real(-infinity), select(x < 0.0F, Real(not_a_number), x));
  return select((x > 0.0F) & (x < infinity), precise_log(x).high, edge);
}

/// factor * x^(power + power_low), with the special cases of C's pow.
TREADLE_MATH Real scaled_pow(float factor, Real x, float power, float power_low = 0) {
  // The factor's exponent joins the power's, which alone may be out of range.
  constexpr float limit = 192;
  Real factor_exponent = 0.0F;
  const Real normal_size = at_least(abs(Real(factor)), Real(0x1p-126F));
  const Real mantissa = split(normal_size, factor_exponent) * (Real(factor) / normal_size);

  const Real magnitude = abs(x);
  const Precise ln = precise_log(magnitude);
  const Real y = ln.high * power;
  const Real y_low = fma(ln.high, Real(power), -y) + fma(ln.low, Real(power), ln.high * power_low);
  const Exponential e = reduce_exp(clamp(y, Real(-limit), Real(limit)),
                                   select(abs(y) < limit, y_low, Real(0.0F)));
  Real result = scale_by(fma(e.excess, mantissa, mantissa),
                         clamp(e.exponent + factor_exponent, Real(-160.0F), Real(160.0F)));

  const float at_zero = factor * (power > 0 ? 0.0F : infinity);
  const float at_infinity = factor * (power > 0 ? infinity : 0.0F);
  result = select(magnitude == 0.0F, Real(at_zero), result);
  result = select(magnitude == infinity, Real(at_infinity), result);

  const auto whole = (nearest(Real(power)) == power) & (Real(power_low) == 0.0F);
  const auto odd = whole & (nearest(Real(power * 0.5F)) != power * 0.5F);
  const auto undefined = is_nan(x) | ((x < 0.0F) & (x > -infinity) & !whole);
  result = select(undefined, Real(not_a_number), select(odd, result * copysign(Real(1.0F), x), result));
  return select(Real(power) == 0.0F, Real(factor), result);
}
