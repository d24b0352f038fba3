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
    prelu,     ///< x, or x * y where it is not positive
  };
  /// A y that has one value for each plane of x, as a channel's has with channels first.
  struct Planes {
    static constexpr int least_size = 16;  ///< No vector then has more than two of them.

    const float* values;
    std::int64_t size;
    std::int64_t first_size;  ///< What is left of the first.
  };
  /// A y that is the same for each row of x, as a channel's is with channels last.
  struct Row {
    static constexpr int least_size = 16;
    static constexpr int most_size = 4096;

    const float* values;  ///< The first `least_size` come again at the end.
    std::int64_t size;
    std::int64_t first;  ///< The one that meets x's first element.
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
  /// For a y of x's type, of floats, of `Planes` and of a `Row`. Null if there is no such loop.
  Kernel alike = nullptr;
  Kernel with_floats = nullptr;
  Kernel with_planes = nullptr;
  Kernel with_row = nullptr;
};

}  // namespace treadle::detail::cpu
