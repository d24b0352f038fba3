#pragma once

// The geometry of pooling, resampling and LRN, for the host and for kernels. Each of them, forward
// or backward, is a gather: along every axis an output has a few taps, and it folds the inputs at
// all their combinations.

#include <cstdint>

#include "math/dispatch.hpp"

namespace treadle::detail::window {

enum class Fold : std::uint8_t {
  sum,            ///< Of weighted inputs.
  squares,        ///< The sum of the inputs' squares.
  max,            ///< NaN wins.
  max_and_index,  ///< Also the number of the first tap that holds it.
  select,         ///< The sum of the inputs whose saved index is the tap's number.
};

constexpr bool is_indexed(Fold fold) { return fold == Fold::max_and_index || fold == Fold::select; }

/// Visits the fold as a constant. Kernels that don't serve LRN leave `squares` out.
template <bool WithSquares = true, class Visit>
void with_fold(Fold fold, const Visit& visit) {
  if constexpr (WithSquares) {
    if (fold == Fold::squares) return visit(Constant<Fold::squares>{});
  }
  switch (fold) {
    case Fold::max: return visit(Constant<Fold::max>{});
    case Fold::max_and_index: return visit(Constant<Fold::max_and_index>{});
    case Fold::select: return visit(Constant<Fold::select>{});
    default: return visit(Constant<Fold::sum>{});
  }
}

enum class Weighting : std::uint8_t { none, linear, mean, mean_with_padding };

/// For a positive divisor. It is mostly 1, and a GPU takes dozens of instructions to divide.
TREADLE_INLINE std::int64_t divide_down(std::int64_t x, std::int64_t divisor) {
  if (divisor == 1) return x;
  return (x < 0 ? x - divisor + 1 : x) / divisor;
}

TREADLE_INLINE std::int64_t divide_up(std::int64_t x, std::int64_t divisor) {
  return divide_down(x + divisor - 1, divisor);
}

TREADLE_INLINE std::int64_t smaller(std::int64_t a, std::int64_t b) { return a < b ? a : b; }

/// The positions start, start + step, and so on.
struct Range {
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};

/// One axis. In the forward pass, position o of dst reads src from (scale * o + low) / divisor to
/// (scale * o + high) / divisor, both rounded down. The backward pass reads the other way.
struct Mapping {
  std::int64_t src_size = 1;
  std::int64_t dst_size = 1;
  std::int64_t scale = 1;
  std::int64_t divisor = 1;
  std::int64_t low = 0;
  std::int64_t high = 0;
  std::int64_t dilation = 1;    ///< Above 1 only if `divisor` is 1.
  std::int64_t padded_end = 0;  ///< Where the padding that a mean counts ends.
  int number_pitch = 0;         ///< What a step within the window adds to a tap's number.
  Weighting weighting = Weighting::none;
  bool backward = false;

  static Mapping identity(std::int64_t size) { return {.src_size = size, .dst_size = size}; }
  bool is_identity() const {
    return src_size == dst_size && scale == 1 && divisor == 1 && low == 0 && high == 0;
  }

  TREADLE_INLINE std::int64_t inputs() const { return backward ? dst_size : src_size; }
  TREADLE_INLINE std::int64_t outputs() const { return backward ? src_size : dst_size; }

  /// The inputs between the first and the last that `count` outputs from `out` on may read.
  TREADLE_INLINE Range reach(std::int64_t out, std::int64_t count) const {
    const std::int64_t last = out + count - 1;
    if (!backward) return clip(window_start(out), window_last(last), src_size);
    return clip(divide_up(divisor * out - high, scale),
                divide_down(divisor * last + divisor - 1 - low, scale), dst_size);
  }

  /// The inputs that an output reads.
  TREADLE_INLINE Range taps(std::int64_t out) const {
    if (!backward) return window(out);
    const Range near = reach(out, 1);
    return dilation == 1 ? near : dilated_readers(out, near);
  }

  template <class Number>
  TREADLE_INLINE Number weight(std::int64_t out, std::int64_t in) const {
    if (weighting == Weighting::linear) {
      const std::int64_t exact = scale * (backward ? in : out) + low;
      const std::int64_t held = exact < 0 ? 0 : smaller(exact, (src_size - 1) * divisor);
      const std::int64_t distance = held - (backward ? out : in) * divisor;
      return static_cast<Number>(divisor - (distance < 0 ? -distance : distance)) /
             static_cast<Number>(divisor);
    }
    return backward && is_mean() ? 1 / static_cast<Number>(mean_count(in)) : 1;
  }

  /// This axis's share of the tap's row-major number within its window.
  TREADLE_INLINE int number(std::int64_t out, std::int64_t in) const {
    const std::int64_t distance = backward ? out - window_start(in) : in - window_start(out);
    return static_cast<int>(divide_down(distance, dilation)) * number_pitch;
  }

  /// A mean divides once, at the end, so that it is exact for constant data and for integers.
  TREADLE_INLINE bool divides() const { return !backward && is_mean(); }
  TREADLE_INLINE std::int64_t denominator(std::int64_t out) const {
    return divides() ? mean_count(out) : 1;
  }

 private:
  TREADLE_INLINE bool is_mean() const { return weighting >= Weighting::mean; }
  TREADLE_INLINE std::int64_t window_start(std::int64_t o) const {
    return divide_down(scale * o + low, divisor);
  }
  TREADLE_INLINE std::int64_t window_last(std::int64_t o) const {
    return divide_down(scale * o + high, divisor);
  }

  static TREADLE_INLINE Range clip(std::int64_t first, std::int64_t last, std::int64_t size,
                                   std::int64_t step = 1) {
    if (first < 0) first += divide_up(-first, step) * step;
    last = smaller(last, size - 1);
    return last < first ? Range{} : Range{first, divide_down(last - first, step) + 1, step};
  }

  TREADLE_INLINE Range window(std::int64_t o) const {
    return clip(window_start(o), window_last(o), src_size, dilation);
  }

  TREADLE_INLINE std::int64_t mean_count(std::int64_t o) const {
    const std::int64_t count =
        weighting == Weighting::mean
            ? window(o).count
            : divide_down(smaller(window_last(o), padded_end - 1) - window_start(o), dilation) + 1;
    return count < 1 ? 1 : count;
  }

  /// Those of the windows `near` that have a tap at position i of src.
  TREADLE_INLINE Range dilated_readers(std::int64_t i, Range near) const {
    if (near.count == 0) return near;
    std::int64_t common = scale;
    for (std::int64_t rest = dilation; rest != 0;) {
      const std::int64_t next = common % rest;
      common = rest;
      rest = next;
    }
    if ((i - low) % common != 0) return {};
    for (std::int64_t k = (i - window_start(near.start)) / dilation; k >= 0; --k) {
      const std::int64_t shift = i - low - k * dilation;
      if (shift % scale == 0) {
        return clip(shift / scale, near.start + near.count - 1, dst_size, dilation / common);
      }
    }
    return {};
  }
};

/// Kernels see every tensor as dense, with these axes. The first and the last are not gathered
/// along: they are the batch, the channels or both, depending on the layout.
enum Dimension : std::uint8_t { planes, depth, height, width, channels, dimensions };

struct Shape {
  Mapping axes[dimensions];

  TREADLE_INLINE const Mapping& operator[](int axis) const { return axes[axis]; }
  TREADLE_INLINE bool divides() const { return axes[width].divides(); }

  /// The distance between neighbours along an axis.
  TREADLE_INLINE std::int64_t input_pitch(int axis) const {
    std::int64_t pitch = 1;
    for (int inner = axis + 1; inner < dimensions; ++inner) pitch *= axes[inner].inputs();
    return pitch;
  }
  TREADLE_INLINE std::int64_t output_pitch(int axis) const {
    std::int64_t pitch = 1;
    for (int inner = axis + 1; inner < dimensions; ++inner) pitch *= axes[inner].outputs();
    return pitch;
  }
  TREADLE_INLINE std::int64_t output_count() const { return output_pitch(-1); }

  /// The shape of the gradient.
  TREADLE_INLINE Shape transposed() const {
    Shape other = *this;
    for (Mapping& axis : other.axes) axis.backward = !axis.backward;
    return other;
  }
};

/// LRN's formula is x * (k + factor * the sum of squares)^-beta.
struct Response {
  /// Past this sum of squares, the kernels' formulas would leave f32's range on the way to a result
  /// that is within it. They leave such outputs to `response_element`.
  static constexpr float most_squares = 0x1p60F;

  float k = 1;
  float factor = 0;
  float beta = 0;
};

}  // namespace treadle::detail::window
