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

/// Pixels at even steps of so many bytes.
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
  std::int64_t out_step;  ///< In elements.
  /// Unless 0, what lies so many bytes beyond the last tracks is asked for, and `out_ahead` too.
  std::int64_t ahead;

  // For a narrow stencil.
  DType type;
  std::int32_t zero_point;
  bool has_byte_quads;  ///< The factors suit `Word::byte_quad`, and so does the processor.
  Narrowing narrowing;
};

using StencilKernel = void (*)(const Slides& slides, const Stencil& stencil);

/// Null if there is none. `target` is one of Highway's.
StencilKernel stencil_kernel(std::int64_t target, StencilShape shape, bool of_weights);

/// One that reads pixels of 8 or 16 bits in place, and stores them in as many. It needs two vectors
/// of columns, and no addend. Null if there is none.
StencilKernel narrow_stencil_kernel(std::int64_t target, StencilShape shape, DType src, DType dst);

}  // namespace treadle::detail::cpu::gemm
