#pragma once

// What the kernels of pooling, resampling and LRN share.

#include "gpu/kernels/chain.hpp"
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

  /// For `select`, the caller passes only the inputs that are chosen.
  TREADLE_DEVICE void take(int i, float x, float weight, int number = 0) {
    if constexpr (F == window::Fold::sum) {
      value[i] = fma(x, weight, value[i]);
    } else if constexpr (F == window::Fold::max) {
      value[i] = larger(value[i], x);
    } else if constexpr (F == window::Fold::select) {
      value[i] += x;
    } else if (x >= value[i] || is_nan(x)) {
      value[i] = x;
      index[i] = number;
    }
  }
};

/// What one load gives: an element, or a vector of N.
template <class T, int N>
using Loaded = std::conditional_t<N == 1, T, Raw<sizeof(T), N == 1 ? 4 : N>>;

template <class T>
TREADLE_DEVICE Lanes<float, 1> values_of(const std::type_identity_t<T>& element) {
  return {{static_cast<float>(element)}};
}
template <class T, int N>
TREADLE_DEVICE Lanes<float, N> values_of(const Raw<sizeof(T), N>& vector) {
  return widen<T>(vector);
}

/// Whether a lane's saved index is `number`.
TREADLE_DEVICE bool is_saved(std::uint8_t index, int /*lane*/, int number) {
  return index == number;
}
template <int N>
TREADLE_DEVICE bool is_saved(const Raw<1, N>& indices, int lane, int number) {
  // One instruction compares a byte where it lies in its word.
  return ((indices.words[lane / 4] ^ number * 0x01010101U) & 0xffU << lane % 4 * 8) == 0;
}

/// Whether a call's tensors are aligned for vectors of channels.
inline bool holds_vectors(const void* src, const void* dst, const void* indices, int size) {
  const int lanes = channel_lanes(size);
  return lead_of(src, size, lanes) + lead_of(dst, size, lanes) + lead_of(indices, 1, lanes) == 0;
}

/// Why a kernel that is compiled for one type can't take the problem; null if it can, with
/// `activation` for the post-ops.
inline const char* same_type_obstacle(const WindowProblem& problem, const WindowLayout& layout,
                                      CommonActivation& activation) {
  if (layout.obstacle != nullptr) return layout.obstacle;
  const bool indexed = window::is_indexed(problem.fold);
  if (layout.epilogue.dst.type != problem.desc(problem.src).dtype()) return "the types differ";
  if (indexed && problem.desc(problem.indices).dtype() != DType::u8) return "the indices are s32";
  if (!layout.epilogue.is_dense(layout.epilogue.dst)) return "the output is not dense";
  const bool taken = activation.take(problem.chain) && !(indexed && activation.present);
  return taken ? nullptr : "it has other post-ops than a common activation";
}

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
    for (int r = usual_threads - 1 - item.thread(); r < out.count[window::depth] * height;
         r += usual_threads) {
      const int d = r < height ? 0 : r / height;
      rows[r] =
          source.list_row(shape, indexed, out.start[window::depth] + d,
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
