#pragma once

// The fast kernels of the window family take a box of outputs at a time. They list its taps once,
// and then need to know only the fold: the same loops serve every primitive and direction.

#include "math/window.hpp"

// Lists are made once a tile, and nvcc would unroll their loops into thousands of instructions.
#ifdef __CUDACC__
#define TREADLE_ROLLED _Pragma("unroll 1")
#else
#define TREADLE_ROLLED
#endif

namespace treadle::detail::window {

struct Box {
  std::int64_t start[dimensions];
  int count[dimensions];

  /// Of a dense array that holds the box.
  TREADLE_INLINE int pitch(int axis) const {
    int elements = 1;
    for (int inner = axis + 1; inner < dimensions; ++inner) elements *= count[inner];
    return elements;
  }
  TREADLE_INLINE int elements() const { return pitch(-1); }

  /// Makes this the tile number `tile` along an axis, where tiles have `size` outputs.
  TREADLE_INLINE void place(const Shape& shape, int axis, std::int64_t tile, int size) {
    start[axis] = tile * size;
    count[axis] = static_cast<int>(smaller(size, shape[axis].outputs() - start[axis]));
  }
  /// Makes this, along an axis, what the outputs `out` read.
  TREADLE_INLINE void cover(const Shape& shape, int axis, const Box& out) {
    const Range reach = shape[axis].reach(out.start[axis], out.count[axis]);
    start[axis] = reach.start;
    count[axis] = static_cast<int>(reach.count);
  }
};

struct alignas(8) Tap {
  int offset;   ///< From the first input of the box.
  float value;  ///< The tap's number if the fold is indexed, or else its weight.
};

/// The taps of one row or one column of outputs.
struct alignas(8) TapList {
  int count;
  float denominator;
};

/// Where the inputs of a box lie.
struct Source {
  const Box& box;
  const int* pitches;

  TREADLE_INLINE Tap tap(const Shape& shape, int axis, bool indexed, std::int64_t out,
                         std::int64_t in) const {
    return {static_cast<int>(in - box.start[axis]) * pitches[axis],
            indexed ? static_cast<float>(shape[axis].number(out, in))
                    : shape[axis].weight<float>(out, in)};
  }

  /// Writes the taps of the outputs at the width `w`, `spacing` apart.
  TREADLE_INLINE TapList list_column(const Shape& shape, bool indexed, std::int64_t w, Tap* taps,
                                     int spacing = 1) const {
    const Range ws = shape[width].taps(w);
    const auto count = static_cast<int>(ws.count);
    TREADLE_ROLLED
    for (int i = 0; i < count; ++i) {
      taps[i * spacing] = tap(shape, width, indexed, w, ws.start + i * ws.step);
    }
    return {count, static_cast<float>(shape[width].denominator(w))};
  }

  /// The same for a row, which has a depth and a height.
  TREADLE_INLINE TapList list_row(const Shape& shape, bool indexed, std::int64_t d, std::int64_t h,
                                  Tap* taps, int spacing = 1) const {
    const Range ds = shape[depth].taps(d);
    const Range hs = shape[height].taps(h);
    int count = 0;
    TREADLE_ROLLED
    for (int i = 0; i < static_cast<int>(ds.count); ++i) {
      const Tap outer = tap(shape, depth, indexed, d, ds.start + i * ds.step);
      TREADLE_ROLLED
      for (int j = 0; j < static_cast<int>(hs.count); ++j) {
        const Tap inner = tap(shape, height, indexed, h, hs.start + j * hs.step);
        taps[count++ * spacing] = {outer.offset + inner.offset,
                                   indexed ? outer.value + inner.value : outer.value * inner.value};
      }
    }
    return {count, static_cast<float>(shape[depth].denominator(d) * shape[height].denominator(h))};
  }
};

}  // namespace treadle::detail::window
