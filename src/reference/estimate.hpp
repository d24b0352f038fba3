#pragma once

#include <cstdint>

#include "treadle/dtype.hpp"
#include "treadle/functions.hpp"

namespace treadle::detail::reference {

/// An exact value, and how far from it an implementation may be before it rounds to the output's
/// type. An error of 0 demands the correctly rounded result; an infinite one allows anything, as
/// after an intermediate that f32 cannot hold.
struct Estimate {
  double value = 0;
  double error = 0;
  /// The value is a zero that may have either sign, as the larger of +0 and -0 has.
  bool is_either_zero = false;
};

/// The distance between neighbouring values of `type` around x.
double ulp(DType type, double x);

bool are_opposite_zeros(double a, double b);

/// What the contract allows a sum of `terms` terms whose magnitudes add up to `magnitude`.
double sum_error(std::int64_t terms, double magnitude);

/// A value as a kernel that computes in f32 holds it.
Estimate in_f32(Estimate x);

Estimate binary(BinaryAlg alg, Estimate x, Estimate y);
Estimate prelu(Estimate x, Estimate slope);
Estimate eltwise(const Activation& function, Estimate x);
Estimate derivative(const Activation& function, double x);
Estimate derivative_from_dst(const Activation& function, double y);

}  // namespace treadle::detail::reference
