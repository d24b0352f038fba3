#pragma once

// LRN's loops, which are compiled for each instruction set.

#include "core/window_problem.hpp"
#include "cpu/kernels.hpp"

namespace treadle::detail::cpu {

/// A run of windows across a few channels.
struct ChannelRun {
  static constexpr int reach = 2;
  static constexpr int most_taps = 2 * reach + 1;

  /// In the order of the channels, so the element's own is in the middle.
  const void* taps[most_taps]{};
  /// With channels last, each element's channel, in a padded array. A tap before the middle counts
  /// only where that is over its limit, and one after it only where that is under.
  const float* channels = nullptr;
  float limits[most_taps]{};
  std::int64_t count = 0;
  std::int64_t taps_lead = 0;  ///< From the middle tap to what a later run reads first.
  std::int64_t lead = 0;       ///< The same for the other tensors.
};

/// For one floating-point type and layout, with beta = 3/4 and a base that is positive. Arrays of
/// floats are padded. The loops whose taps are the source's return whether a sum was huge.
struct ShortLrnKernels {
  bool (*respond)(window::Response response, const ChannelRun& x, void* dst);
  /// As those of `LrnKernels`.
  bool (*terms)(window::Response response, const ChannelRun& x, const void* dy, float* own,
                float* terms);
  void (*gradient)(window::Response response, const ChannelRun& terms, const void* x,
                   const float* own, void* dst);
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
  /// Null if the processor has no quick roots.
  ShortLrnKernels (*short_kernels)(DType type, bool channels_last);
};

LrnKernels lrn_kernels(std::int64_t target);

}  // namespace treadle::detail::cpu
