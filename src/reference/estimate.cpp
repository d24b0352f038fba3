#include "reference/estimate.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <limits>
#include <numbers>

#include "math/dispatch.hpp"

namespace treadle::detail::reference {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double function_ulps = 4;
constexpr double cancellation = 0x1p-21;

/// The distance between two results, of which either may be infinite or NaN.
double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? infinity : std::abs(a - b);
}

bool may_cross_zero(Estimate x) { return x.error > 0 && std::abs(x.value) <= x.error; }

double function_error(double value) {
  return std::isfinite(value) ? function_ulps * ulp(DType::f32, value) : 0;
}

/// One operation of IEEE 754 on exact inputs is exact if f32 holds its result.
Estimate after_rounding(Estimate x) {
  if (x.error == 0 && static_cast<float>(x.value) == x.value) return x;
  x.error += function_error(std::abs(x.value) + x.error);
  return x;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double logistic_slope(double x) { return logistic(x) * logistic(-x); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double normal_density(double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }

/// x * gate, with the limit where x is infinite and the gate has closed.
double gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }

/// gelu_tanh(x) = x * logistic(gelu_argument(x))
constexpr double gelu_cubic = 0.044715;
double gelu_factor() { return 2 * std::sqrt(2 / std::numbers::pi); }
double gelu_argument(double x) { return gelu_factor() * x * (1 + gelu_cubic * x * x); }

double value_of(const Activation& function, double x) {
  const double alpha = function.alpha;
  const double beta = function.beta;
  switch (function.alg) {
    case EltwiseAlg::abs: return std::abs(x);
    case EltwiseAlg::clip:
    case EltwiseAlg::clip_v2: return std::clamp(x, alpha, beta);
    case EltwiseAlg::elu: return x > 0 ? x : alpha * std::expm1(x);
    case EltwiseAlg::exp: return std::exp(x);
    case EltwiseAlg::gelu_erf: return gated(x, normal_cdf(x));
    case EltwiseAlg::gelu_tanh: return gated(x, logistic(gelu_argument(x)));
    case EltwiseAlg::hardsigmoid: return std::clamp(alpha * x + beta, 0.0, 1.0);
    case EltwiseAlg::hardswish: return gated(x, std::clamp(alpha * x + beta, 0.0, 1.0));
    case EltwiseAlg::linear: return alpha * x + beta;
    case EltwiseAlg::log: return std::log(x);
    case EltwiseAlg::logistic: return logistic(x);
    case EltwiseAlg::mish: return gated(x, std::tanh(softplus(x)));
    case EltwiseAlg::pow: return alpha * std::pow(x, beta);
    case EltwiseAlg::relu: return x < 0 ? gated(x, alpha) : x;
    case EltwiseAlg::round: return std::nearbyint(x);
    case EltwiseAlg::soft_relu: return softplus(alpha * x) / alpha;
    case EltwiseAlg::sqrt: return std::sqrt(x);
    case EltwiseAlg::square: return x * x;
    case EltwiseAlg::swish: return gated(x, logistic(alpha * x));
    case EltwiseAlg::tanh: return std::tanh(x);
  }
  return not_a_number;
}

/// `ramp` is alpha * x + beta, whose ends the two hard functions compare with.
double slope_of(const Activation& function, double x, double ramp) {
  const double alpha = function.alpha;
  const double beta = function.beta;
  if (function.alg == EltwiseAlg::linear) return alpha;
  if (function.alg == EltwiseAlg::pow) return beta == 0 ? 0 : alpha * beta * std::pow(x, beta - 1);
  if (std::isnan(x)) return x;
  switch (function.alg) {
    case EltwiseAlg::abs: return x > 0 ? 1 : x < 0 ? -1 : 0;
    case EltwiseAlg::clip: return alpha < x && x <= beta ? 1 : 0;
    case EltwiseAlg::clip_v2: return alpha < x && x < beta ? 1 : 0;
    case EltwiseAlg::elu: return x > 0 ? 1 : alpha * std::exp(x);
    case EltwiseAlg::exp: return std::exp(x);
    case EltwiseAlg::gelu_erf: return normal_cdf(x) + gated(x, normal_density(x));
    case EltwiseAlg::gelu_tanh:
      return logistic(gelu_argument(x)) + gated(x * gelu_factor() * (1 + 3 * gelu_cubic * x * x),
                                                logistic_slope(gelu_argument(x)));
    case EltwiseAlg::hardsigmoid: return ramp <= 0 || ramp >= 1 ? 0 : alpha;
    case EltwiseAlg::hardswish: return ramp <= 0 ? 0 : ramp >= 1 ? 1 : 2 * alpha * x + beta;
    case EltwiseAlg::log: return 1 / x;
    case EltwiseAlg::logistic: return logistic_slope(x);
    case EltwiseAlg::mish:
      return std::tanh(softplus(x)) + gated(x, logistic(x) * 4 * logistic_slope(2 * softplus(x)));
    case EltwiseAlg::relu: return x > 0 ? 1 : alpha;
    case EltwiseAlg::soft_relu: return logistic(alpha * x);
    case EltwiseAlg::sqrt: return 0.5 / std::sqrt(x);
    case EltwiseAlg::square: return 2 * x;
    case EltwiseAlg::swish:
      return logistic(alpha * x) + gated(alpha * x, logistic_slope(alpha * x));
    case EltwiseAlg::tanh: return 4 * logistic_slope(2 * x);
    default: return not_a_number;
  }
}

/// The functions that are x times a gate, or a ramp: their result, or their derivative, can be far
/// smaller than the terms that it is made of.
bool cancels(EltwiseAlg alg) {
  using enum EltwiseAlg;
  return alg == gelu_erf || alg == gelu_tanh || alg == hardswish || alg == mish || alg == swish;
}

bool is_one_operation(EltwiseAlg alg) {
  using enum EltwiseAlg;
  return alg == abs || alg == clip || alg == clip_v2 || alg == linear || alg == relu ||
         alg == round || alg == square;
}

double allowance(EltwiseAlg alg, double x, double value) {
  const bool applies = cancels(alg) && std::isfinite(x);
  return std::max(function_error(value), applies ? cancellation * std::abs(x) : 0);
}

double value_of(BinaryAlg alg, double x, double y) {
  switch (alg) {
    case BinaryAlg::add: return x + y;
    case BinaryAlg::sub: return x - y;
    case BinaryAlg::mul: return x * y;
    case BinaryAlg::div: return x / y;
    case BinaryAlg::min: return std::isnan(y) ? y : std::min(x, y);
    case BinaryAlg::max: return std::isnan(y) ? y : std::max(x, y);
    case BinaryAlg::eq: return x == y ? 1 : 0;
    case BinaryAlg::ne: return x != y ? 1 : 0;
    case BinaryAlg::lt: return x < y ? 1 : 0;
    case BinaryAlg::le: return x <= y ? 1 : 0;
    case BinaryAlg::gt: return x > y ? 1 : 0;
    case BinaryAlg::ge: return x >= y ? 1 : 0;
    default: return not_a_number;
  }
}

/// f(x, y), with how far it moves within the inputs' errors. The extremes of these functions lie at
/// the corners, or on a pole or a diagonal that their callers look after.
template <class F>
Estimate carry(const F& f, Estimate x, Estimate y = {}) {
  Estimate result{f(x.value, y.value)};
  if (x.is_either_zero) {
    const double other = f(-x.value, y.value);
    result.error = distance(other, result.value);
    result.is_either_zero = are_opposite_zeros(other, result.value);
  }
  if (x.error == 0 && y.error == 0) return result;
  if (std::isinf(x.error) || std::isinf(y.error)) return {result.value, infinity};
  for (const double dx : {-x.error, x.error}) {
    for (const double dy : {-y.error, y.error}) {
      result.error = std::max(result.error, distance(f(x.value + dx, y.value + dy), result.value));
    }
  }
  return result;
}

}  // namespace

double ulp(DType type, double x) {
  if (is_integer(type)) return 1;
  return with_type(type, [&]<class T>(Type<T>) {
    using Limits = std::numeric_limits<T>;
    return std::ldexp(1.0, std::max(std::ilogb(x), Limits::min_exponent - 1) + 1 - Limits::digits);
  });
}

bool are_opposite_zeros(double a, double b) {
  return a == 0 && b == 0 && std::signbit(a) != std::signbit(b);
}

double sum_error(std::int64_t terms, double magnitude) {
  if (!std::isfinite(magnitude)) return 0;
  if (magnitude > FLT_MAX && terms > 1) return infinity;
  return 4 * std::sqrt(terms) * (0x1p-24 * magnitude + FLT_TRUE_MIN);
}

Estimate in_f32(Estimate x) {
  if (!std::isfinite(x.value)) return x;
  if (std::abs(x.value) + x.error > FLT_MAX) return {x.value, infinity};
  x.error = std::max(x.error, std::abs(x.value - static_cast<float>(x.value)));
  return x;
}

Estimate binary(BinaryAlg alg, Estimate x, Estimate y) {
  Estimate result = carry([&](double a, double b) { return value_of(alg, a, b); }, x, y);
  const bool may_meet = x.error + y.error > 0 && std::abs(x.value - y.value) <= x.error + y.error;
  if (alg >= BinaryAlg::eq && may_meet) result.error = 1;
  if (alg == BinaryAlg::div && may_cross_zero(y)) result.error = infinity;
  if (alg == BinaryAlg::min || alg == BinaryAlg::max)
    result.is_either_zero |= are_opposite_zeros(x.value, y.value);
  return after_rounding(result);
}

Estimate prelu(Estimate x, Estimate slope) {
  const auto f = [](double a, double b) { return a > 0 ? a : a < 0 ? gated(a, b) : a * b; };
  return after_rounding(carry(f, x, slope));
}

Estimate eltwise(const Activation& function, Estimate x) {
  Estimate result = carry([&](double a, double) { return value_of(function, a); }, x);
  if (is_one_operation(function.alg)) return after_rounding(result);
  const bool has_pole = function.alg == EltwiseAlg::pow && function.beta < 0;
  result.error +=
      has_pole && may_cross_zero(x) ? infinity : allowance(function.alg, x.value, result.value);
  return result;
}

Estimate derivative(const Activation& function, double x) {
  const Estimate ramp = after_rounding({function.alpha * x + function.beta});
  const Estimate result = carry([&](double v, double) { return slope_of(function, x, v); },
                                {ramp.value, std::isfinite(ramp.value) ? ramp.error : 0});
  // Far from zero these derivatives have settled on 0 or 1, and nothing cancels any more.
  const double near = std::clamp(x, -100.0, 100.0);
  return {result.value, result.error + allowance(function.alg, near, result.value)};
}

Estimate derivative_from_dst(const Activation& function, double y) {
  const auto value = [&] {
    switch (function.alg) {
      case EltwiseAlg::elu: return y > 0 ? 1 : y + function.alpha;
      case EltwiseAlg::exp: return y;
      case EltwiseAlg::logistic: return y * (1 - y);
      case EltwiseAlg::sqrt: return 0.5 / y;
      case EltwiseAlg::tanh: return (1 - y) * (1 + y);
      default: return slope_of(function, y, 0);
    }
  }();
  return {value, function_error(value)};
}

}  // namespace treadle::detail::reference
