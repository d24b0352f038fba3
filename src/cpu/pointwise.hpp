#pragma once

// The commonest chains on one floating-point type, each as a single loop from tensor to tensor.

#include <cstdint>

#include "core/program.hpp"
#include "cpu/kernels.hpp"

namespace treadle::detail::cpu {

/// A program that loads x, may meet an operand y, and may end in a `FusedActivation`.
struct Pointwise {
  enum class Form : std::uint8_t {
    function,  ///< activation(x)
    gradient,  ///< y * activation'(x)
    sum,       ///< activation(of_x * x + of_y * y)
    product,   ///< activation(x * y)
  };
  using Kernel = void (*)(const Pointwise& formula, const void* x, const void* y, void* dst,
                          std::int64_t count, bool streaming);

  Pointwise() = default;
  /// `target` is one of Highway's.
  Pointwise(std::int64_t target, const Program& program);

  Form form = Form::function;
  FusedActivation activation;
  float of_x = 1;
  float of_y = 1;
  /// For a y of x's type, and for one of floats. Null if there is no such loop.
  Kernel alike = nullptr;
  Kernel with_floats = nullptr;
};

}  // namespace treadle::detail::cpu
