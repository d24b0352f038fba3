#pragma once

// The steps of an element-wise chain. A chain is the whole of a map primitive, and the epilogue of
// every other. It has two registers, `x` and `saved`; what `x` holds at the end is stored.

#include <cstdint>

#include "treadle/dtype.hpp"
#include "treadle/functions.hpp"
#include "treadle/numeric/rounding.hpp"

namespace treadle::detail {

enum class Action : std::uint8_t {
  load,               // x = alpha * operand
  push,               // saved = x, then the same
  accumulate,         // x += alpha * (operand - beta)
  binary,             // x = binary(x, operand)
  prelu,              // x = x > 0 ? x : x * operand
  select,             // x = operand != 0 ? x : saved
  gradient,           // x = operand * eltwise'(x)
  gradient_from_dst,  // The same, where x is the function's result.
  // These have no operand.
  binary_saved,  // x = binary(x, saved)
  eltwise,       // x = eltwise(x)
  zero,          // x = 0
};

/// What a step does, apart from where its operand is.
struct Formula {
  Action action = Action::zero;
  EltwiseAlg eltwise = EltwiseAlg::relu;
  BinaryAlg binary = BinaryAlg::add;
  /// The result goes straight to a 16-bit type, so a few bits of f32 may be traded for speed.
  bool quick = false;
  float alpha = 1;
  float beta = 0;
};

/// How a result is rounded to the destination's type.
struct Conversion {
  Rounding rounding = Rounding::nearest_even;
  Overflow overflow = Overflow::standard;
  /// A plain copy: the value came from this type, and a NaN keeps its payload.
  bool keep_bits = false;

  bool is_default() const {
    return rounding == Rounding::nearest_even && overflow == Overflow::standard;
  }
};

}  // namespace treadle::detail
