#pragma once

// Depthwise kernels for the usual windows, which keep a window's weights in registers along a whole
// line of pixels.

#include "cpu/contraction_kernels.hpp"

namespace treadle::detail::cpu::gemm {

struct StencilShape {
  std::int64_t tracks;
  std::int64_t taps;  ///< Of each track. Tap k meets pixel `r * stride + k` in row r.
  std::int64_t stride;

  friend bool operator==(const StencilShape&, const StencilShape&) = default;
};

/// Pixels of f32, at even steps of so many bytes.
struct PixelRun {
  std::uintptr_t address;
  std::int64_t step;
};

/// What stands in for the stretches and the gradients of `Slides`.
struct Stencil {
  static constexpr int most_tracks = 7;

  /// The tracks' pixels that lie inside the tensor. The runs start at `first`.
  std::int64_t first;
  std::int64_t end;
  PixelRun tracks[most_tracks];
  /// Those of each track's first tap. A track without them gets no gradient.
  float* weights[most_tracks];
  PixelRun gradients;
  std::int64_t out_step;  ///< In floats.
  /// Unless 0, what lies so many bytes beyond the last tracks is asked for, and `out_ahead` too.
  std::int64_t ahead;
};

using StencilKernel = void (*)(const Slides& slides, const Stencil& stencil);

/// Null if there is none. `target` is one of Highway's.
StencilKernel stencil_kernel(std::int64_t target, StencilShape shape, bool of_weights);

}  // namespace treadle::detail::cpu::gemm
