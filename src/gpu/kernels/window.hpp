#pragma once

// What the kernels of pooling, resampling and LRN share.

#include "gpu/kernels/vector.hpp"
#include "gpu/window_tiling.hpp"

namespace treadle::detail::gpu {

/// The elements of a vector. Sixteen 8-bit ones would take too many registers as f32.
constexpr int channel_lanes(int element_size) { return element_size == 4 ? 4 : 8; }

/// An element of a tensor whose type is known at run time.
template <class Number = float>
TREADLE_DEVICE Number read_element(const std::byte* data, DType type, std::int64_t offset) {
  return with_common_type(type, [&](auto t) {
    using T = typename decltype(t)::type;
    const T value = reinterpret_cast<const T*>(data)[offset];
    if constexpr (numeric::Small<T>) {
      return static_cast<Number>(static_cast<float>(value));
    } else {
      return static_cast<Number>(value);  // NOLINT(bugprone-signed-char-misuse)
    }
  });
}

template <class T, class Number>
TREADLE_DEVICE T rounded_to(Number x) {
  if constexpr (std::is_same_v<T, Number>) {
    return x;
  } else {
    return convert<T>(x);
  }
}

template <class Number>
TREADLE_DEVICE void write_element(std::byte* data, DType type, std::int64_t offset, Number x) {
  with_common_type(type, [&](auto t) {
    using T = typename decltype(t)::type;
    reinterpret_cast<T*>(data)[offset] = rounded_to<T>(x);
  });
}

/// sum / count. One step of refinement makes whole and half results exact.
TREADLE_DEVICE float mean_of(float sum, float count) {
  const float reciprocal = quick_reciprocal(count);
  const float rough = sum * reciprocal;
  const float refined = fma(fma(-rough, count, sum), reciprocal, rough);
  return is_nan(refined) ? rough : refined;
}

/// The larger, or a NaN if either is one.
TREADLE_DEVICE float larger(float a, float b) { return is_nan(b) ? b : at_least(a, b); }

/// What a thread's outputs hold so far. Taps are taken last to first, so that the first of equal
/// values wins, even if they are all -inf.
template <window::Fold F, int N>
struct Folding {
  Lanes<float, N> value;
  Lanes<int, N> index;

  TREADLE_DEVICE void start(float initial) {
    unrolled<N>([&](int i) {
      value[i] = initial;
      index[i] = 0;
    });
  }

  /// `tap` is a weight or a number. `chosen` says that it is the saved index.
  TREADLE_DEVICE void take(int i, float x, float tap, bool chosen = false) {
    if constexpr (F == window::Fold::sum) {
      value[i] = fma(x, tap, value[i]);
    } else if constexpr (F == window::Fold::max) {
      value[i] = larger(value[i], x);
    } else if constexpr (F == window::Fold::select) {
      if (chosen) value[i] += x;
    } else if (x >= value[i] || is_nan(x)) {
      value[i] = x;
      index[i] = static_cast<int>(tap);
    }
  }
};

/// Finds the work-group's tile. All its threads call this.
TREADLE_DEVICE const TileFrame& find_tile(const WindowTiles& tiles, Item item, std::byte* local) {
  auto& frame = *reinterpret_cast<TileFrame*>(local);
  if (const int axis = item.thread(); axis < window::dimensions) {
    const std::uint32_t number = item.group() / tiles.spacing[axis] % tiles.counts[axis];
    frame.out.place(tiles.shape, axis, number, tiles.sizes[axis]);
    frame.in.cover(tiles.shape, axis, frame.out);
    std::int64_t out = frame.out.start[axis];
    std::int64_t in = frame.in.start[axis];
    unrolled<window::dimensions>([&](int inner) {
      if (inner <= axis) return;
      out *= tiles.shape[inner].outputs();
      in *= tiles.shape[inner].inputs();
    });
    frame.out_offsets[axis] = out;
    frame.in_offsets[axis] = in;
  }
  item.barrier();
  return frame;
}

TREADLE_DEVICE std::int64_t offset_from(const std::int64_t (&shares)[window::dimensions]) {
  return shares[0] + shares[1] + shares[2] + shares[3] + shares[4];
}

/// A tile's rows, of all its planes.
TREADLE_DEVICE int rows_of(const window::Box& box) {
  return box.count[window::planes] * box.count[window::depth] * box.count[window::height];
}

/// A tile's lists in local memory. The taps of neighbouring rows, or columns, are neighbours.
struct TileTaps {
  window::TapList* rows;
  window::TapList* columns;
  window::Tap* row_taps;
  window::Tap* column_taps;

  /// All threads call this, and need a barrier before they read the lists.
  TREADLE_DEVICE TileTaps(const window::Shape& shape, const TapTables& tables, bool indexed,
                          Item item, std::byte* local)
      : rows(reinterpret_cast<window::TapList*>(local + sizeof(TileFrame))),
        columns(rows + tables.rows),
        row_taps(reinterpret_cast<window::Tap*>(columns + tables.columns)),
        column_taps(row_taps + tables.rows * tables.row_taps) {
    const auto& frame = *reinterpret_cast<const TileFrame*>(local);
    const window::Box& out = frame.out;
    const window::Source source{frame.in, tables.pitches};
#pragma unroll 1
    for (int w = item.thread(); w < out.count[window::width]; w += usual_threads) {
      columns[w] = source.list_column(shape, indexed, out.start[window::width] + w, column_taps + w,
                                      tables.columns);
    }
    // From the other end of the work-group, so that both lists are made at once.
    const int height = out.count[window::height];
#pragma unroll 1
    for (int r = usual_threads - 1 - item.thread(); r < out.count[window::depth] * height; r += usual_threads) {
      const int d = r < height ? 0 : r / height;
      rows[r] = source.list_row(shape, indexed, out.start[window::depth] + d,
                                out.start[window::height] + r - d * height, row_taps + r, tables.rows);
    }
  }
};

/// Splits off the position along an axis of `size`, and leaves the outer ones in `index`.
TREADLE_DEVICE int take_position(int& index, const Divisor<int>& size) {
  const int outer = divide(index, size);
  const int position = index - outer * size;
  index = outer;
  return position;
}

}  // namespace treadle::detail::gpu
