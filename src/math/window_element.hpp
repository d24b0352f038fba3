#pragma once

// One output of the window family at a time, for windows of any size and arithmetic of any width.
// `read(offset)` gives an element of a dense input.

#include <cmath>

#include "math/window.hpp"

namespace treadle::detail::window {

/// Calls `visit(offset, weight, number)` for the taps of the output with the flat index `index`, in
/// row-major order. Returns what their sum is divided by.
TREADLE_DISPATCH
template <class Number, class Visit>
TREADLE_INLINE std::int64_t for_each_tap(const Shape& shape, std::int64_t index,
                                         const Visit& visit) {
  std::int64_t out[dimensions];
  for (int axis = channels; axis >= planes; --axis) {
    const std::int64_t outer = divide_down(index, shape[axis].outputs());
    out[axis] = index - outer * shape[axis].outputs();
    index = outer;
  }
  const Range ds = shape[depth].taps(out[depth]);
  const Range hs = shape[height].taps(out[height]);
  const Range ws = shape[width].taps(out[width]);
  for (std::int64_t i = 0, d = ds.start; i < ds.count; ++i, d += ds.step) {
    for (std::int64_t j = 0, h = hs.start; j < hs.count; ++j, h += hs.step) {
      const std::int64_t row =
          (out[planes] * shape[depth].inputs() + d) * shape[height].inputs() + h;
      const Number weight =
          shape[depth].weight<Number>(out[depth], d) * shape[height].weight<Number>(out[height], h);
      const int number = shape[depth].number(out[depth], d) + shape[height].number(out[height], h);
      for (std::int64_t k = 0, w = ws.start; k < ws.count; ++k, w += ws.step) {
        visit((row * shape[width].inputs() + w) * shape[channels].inputs() + out[channels],
              weight * shape[width].weight<Number>(out[width], w),
              number + shape[width].number(out[width], w));
      }
    }
  }
  return shape[depth].denominator(out[depth]) * shape[height].denominator(out[height]) *
         shape[width].denominator(out[width]);
}

/// Adds in two levels, which keeps millions of terms accurate in f32.
template <class Number>
struct LongSum {
  Number total = 0;
  Number part = 0;
  std::uint8_t terms = 0;

  TREADLE_INLINE void add(Number term) {
    part += term;
    if (++terms != 0) return;
    total += part;
    part = 0;
  }
  TREADLE_INLINE Number value() const { return total + part; }
};

template <class Number>
struct Folded {
  Number value;
  int index;
};

/// `initial` is where the fold starts.
TREADLE_DISPATCH
template <class Number, class Read, class ReadIndex>
TREADLE_INLINE Folded<Number> fold_element(const Shape& shape, Fold fold, Number initial,
                                           std::int64_t index, const Read& read,
                                           const ReadIndex& read_index) {
  const bool largest = fold == Fold::max || fold == Fold::max_and_index;
  Folded<Number> best{initial, 0};
  bool first = true;
  LongSum<Number> sum{initial, initial};
  const auto visit = [&](std::int64_t offset, Number weight, int number) {
    const Number x = read(offset);
    if (largest) {
      // NOLINTNEXTLINE(misc-redundant-expression): the first NaN stays.
      if (first || (!(x <= best.value) && best.value == best.value)) best = {x, number};
      first = false;
    } else if (fold == Fold::sum || read_index(offset) == number) {
      sum.add(weight * x);
    }
  };
  const std::int64_t denominator = for_each_tap<Number>(shape, index, visit);
  if (!largest) best.value = sum.value() / static_cast<Number>(denominator);
  return best;
}

/// What LRN raises to a power, or its root where it is huge.
template <class Number>
struct ResponseBase {
  Number value;
  bool is_root;
};

TREADLE_DISPATCH
template <class Number, class Read>
TREADLE_INLINE ResponseBase<Number> response_base(const Shape& shape, Response response,
                                                  std::int64_t index, const Read& read) {
  constexpr Number shrink = 0x1p-70F;
  LongSum<Number> plain;
  LongSum<Number> shrunk;
  for_each_tap<Number>(shape, index, [&](std::int64_t offset, Number, int) {
    const Number x = read(offset);
    plain.add(response.factor * x * x);
    shrunk.add(response.factor * (x * shrink) * (x * shrink));
  });
  const Number base = response.k + plain.value();
  if (!(base > Response::most_squares)) return {base, false};
  return {std::sqrt(response.k * shrink * shrink + shrunk.value()) / shrink, true};
}

/// LRN's output, or with `backward` its gradient. `power(factor, x, y)` is factor * x^y.
TREADLE_DISPATCH
template <class Number, class Read, class Power>
TREADLE_INLINE Number response_element(const Shape& shape, Response response, bool backward,
                                       std::int64_t index, const Read& x, const Read& dy,
                                       const Power& power) {
  const auto respond = [&](Number factor, ResponseBase<Number> base) {
    return power(factor, base.value, (base.is_root ? -2 : -1) * response.beta);
  };
  const Number centre = x(index);
  if (!backward) return respond(centre, response_base<Number>(shape, response, index, x));
  Number own = 0;
  LongSum<Number> shared;
  for_each_tap<Number>(shape.transposed(), index, [&](std::int64_t offset, Number, int) {
    const ResponseBase<Number> base = response_base<Number>(shape, response, offset, x);
    const Number scaled = respond(dy(offset), base);
    if (offset == index) own = scaled;
    const Number share = response.factor * x(offset) / base.value;
    shared.add(scaled * (share * (base.is_root ? centre / base.value : centre)));
  });
  return own - Number{2} * response.beta * shared.value();
}

}  // namespace treadle::detail::window
