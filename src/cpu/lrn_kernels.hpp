#pragma once

// LRN's loops, which are compiled for each instruction set.

#include "core/window_problem.hpp"
#include "cpu/kernels.hpp"

namespace treadle::detail::cpu {

/// A run of LRN across a few channels, with beta = 3/4 and a base that is positive.
struct ResponseRun {
  static constexpr int most_taps = 5;
  static constexpr int longest = 512;

  /// The output's own is the first. Those that are absent have zeros.
  const void* taps[most_taps];
  const void* coming;  ///< What the next run reads first.
  void* dst;
  std::int64_t dst_lead;  ///< To the next run's.
  std::int64_t count;
};

/// `sums` are of squares, and outputs overlap no input.
struct LrnKernels {
  /// Whether one is past `Response::most_squares`.
  bool (*has_huge)(const float* sums, int count);
  /// out = LRN's result
  void (*respond)(window::Response response, const float* x, const float* sums, float* out,
                  int count);
  /// own = dy * base^-beta, and terms = own * x / base
  void (*response_terms)(window::Response response, const float* x, const float* dy,
                         const float* sums, float* own, float* terms, int count);
  /// terms = own - 2 * factor * beta * x * terms, in padded arrays.
  void (*response_gradient)(window::Response response, const float* x, const float* own,
                            float* terms, int count);
  /// All of LRN in one loop on a floating-point type, which returns whether a sum was huge. Null if
  /// the processor has no quick roots.
  bool (*respond_across)(DType type, window::Response response, const ResponseRun& run);
};

LrnKernels lrn_kernels(std::int64_t target);

}  // namespace treadle::detail::cpu
