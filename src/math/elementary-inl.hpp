// exp, log and their kin, for a CPU's vectors and a GPU's floats alike.
//
// Highway compiles a function for an instruction set only if its text lies inside that set's
// namespace, so this file has no guard and no namespace. Whoever includes it first defines the
// qualifier TREADLE_MATH, the type Real, and on it:
//   select, is_nan, abs, copysign, nearest, sqrt
//   fma                  rounded once
//   at_most, at_least    clamps that keep a NaN
//   low_bits_as_exponent the float whose exponent field is the low bits of x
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

/// Adding this to a small float rounds it to a whole number, which is then in the sum's low bits.
inline constexpr float rounder = 0x1.8p23F;

/// 2^n, for whole n from -126 to 127.
TREADLE_MATH Real power_of_two(Real n) { return low_bits_as_exponent(n + (rounder + 127)); }

/// x * 2^n, for whole n from -160 to 160: in two steps, because 2^n may be no normal float.
TREADLE_MATH Real scale_by(Real x, Real n) {
  const Real first = clamp(n, Real(-100.0F), Real(100.0F));
  return x * power_of_two(first) * power_of_two(n - first);
}

/// exp(x + low) / 2^n - 1, where n is x / ln 2 as a whole number, and |x| is 200 at most.
TREADLE_MATH Real exp_excess(Real x, Real n, Real low) {
  const Real r = fma(n, Real(-ln2_high), x) + fma(n, Real(-ln2_low), low);
  const Real p =
      polynomial(r, 0.00138825132F, 0.00836659782F, 0.0416672006F, 0.166665435F, 0.49999997F);
  return fma(r * r, p, r);
}

/// A correction that the compiler drops, since adding it changes nothing.
inline constexpr float no_correction = -0.0F;

TREADLE_MATH Real exp(Real x) {
  x = clamp(x, Real(-104.0F), Real(89.0F));
  const Real n = nearest(x * log2_e);
  return scale_by(exp_excess(x, n, no_correction) + 1.0F, n);
}

/// exp(x + low) for x up to 64, where `low` is a small correction to x.
TREADLE_MATH Real bounded_exp(Real x, Real low = no_correction) {
  // 2^(n + 32) is a normal float even where the result is not.
  constexpr float bias = rounder + 127 + 32;
  x = at_least(x, Real(-104.0F));
  const Real shifted = fma(x, Real(log2_e), Real(bias));
  const Real power = low_bits_as_exponent(shifted);
  return fma(exp_excess(x, shifted - bias, low), power, power) * 0x1p-32F;
}

/// exp(x) - 1, for x up to 88.
TREADLE_MATH Real expm1(Real x) {
  x = at_least(x, Real(-20.0F));
  const Real n = nearest(x * log2_e);
  const Real power = power_of_two(n);
  return fma(exp_excess(x, n, no_correction), power, power - 1.0F);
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

/// The f near 0 with x = (1 + f) * 2^exponent, for finite x > 0.
TREADLE_MATH Real log_excess(Real x, Real& exponent) {
  const auto subnormal = x < 0x1p-126F;
  const Real f = split(select(subnormal, x * 0x1p24F, x), exponent) - 1.0F;
  exponent = select(subnormal, exponent - 24.0F, exponent);
  return f;
}

/// log(x) to about 30 bits, for finite x > 0.
TREADLE_MATH Precise precise_log(Real x) {
  Real exponent = 0.0F;
  const Real f = log_excess(x, exponent);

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
  Real exponent = 0.0F;
  const Real f = log_excess(x, exponent);
  // log(1 + f) = u + series, and u = f - u * f / 2, whose roundings then touch only a small part.
  const Real half_f = f * 0.5F;
  const Real u = f / (half_f + 1.0F);
  const Real square = u * u;
  const Real series = polynomial(square, 1.0F / 2304, 1.0F / 448, 1.0F / 80, 1.0F / 12);
  const Real small = fma(u, fma(square, series, -half_f), exponent * ln2_low);
  const Real finite = fma(exponent, Real(ln2_high), f + small);
  const Real edge = select(x == 0.0F, Real(-infinity), select(x < 0.0F, Real(not_a_number), x));
  return select((x > 0.0F) & (x < infinity), finite, edge);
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
  const Real held = clamp(y, Real(-limit), Real(limit));
  const Real n = nearest(held * log2_e);
  const Real excess = exp_excess(held, n, select(abs(y) < limit, y_low, Real(0.0F)));
  Real result = scale_by(fma(excess, mantissa, mantissa),
                         clamp(n + factor_exponent, Real(-160.0F), Real(160.0F)));

  const auto whole = (nearest(Real(power)) == power) & (Real(power_low) == 0.0F);
  result = select((x >= 0.0F) | whole, result, Real(not_a_number));
  const float at_zero = factor * (power > 0 ? 0.0F : infinity);
  const float at_infinity = factor * (power > 0 ? infinity : 0.0F);
  result = select(magnitude == 0.0F, Real(at_zero), result);
  result = select(magnitude == infinity, Real(at_infinity), result);

  const auto odd = whole & (nearest(Real(power * 0.5F)) != power * 0.5F);
  result = select(is_nan(x), x, select(odd, result * copysign(Real(1.0F), x), result));
  return select(Real(power) == 0.0F, Real(factor), result);
}
