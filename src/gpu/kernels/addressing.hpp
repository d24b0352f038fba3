#pragma once

// From a flat index to a tensor's elements, for any strides.

#include <algorithm>
#include <cstdlib>

#include "core/program.hpp"
#include "gpu/kernels/vector.hpp"

namespace treadle::detail::gpu {

struct FastAxis {
  FastAxis() = default;
  FastAxis(Axis axis) : size(axis.size), stride(axis.stride) {}

  Divisor<std::int64_t> size;
  std::int64_t stride;
};

/// A tensor's axes, innermost first.
struct AxesView {
  const FastAxis* axes;
  int rank;
};

/// A few axes, in a kernel's arguments.
template <int MaxRank>
struct InlineAxes {
  InlineAxes() = default;
  explicit InlineAxes(std::span<const Axis> given) : rank(static_cast<int>(given.size())) {
    std::copy(given.begin(), given.end(), axes);
  }
  TREADLE_DEVICE AxesView view() const { return {axes, rank}; }

  FastAxis axes[MaxRank]{};
  int rank = 0;
};

/// A few axes of a tensor whose indices and offsets fit in 32 bits. An offset then costs three
/// instructions an axis, few enough to find one for every element.
struct SmallAxes {
  static constexpr int max_rank = 4;

  static bool holds(std::span<const Axis> axes) {
    // With room for the indices of a last work-group.
    constexpr std::int64_t limit = (std::int64_t{1} << 31) - (1 << 16);
    std::int64_t count = 1;
    std::int64_t reach = 0;
    for (const Axis& axis : axes) {
      if (axis.size > limit / count || std::abs(axis.stride) > limit) return false;
      count *= axis.size;
      reach += (axis.size - 1) * std::abs(axis.stride);
    }
    return axes.size() <= max_rank && reach <= limit;
  }

  SmallAxes() = default;
  explicit SmallAxes(std::span<const Axis> axes)
      : stride(static_cast<std::uint32_t>(axes[0].stride)), rank(static_cast<int>(axes.size())) {
    std::int64_t weight = 1;
    for (int i = 0; i + 1 < rank; ++i) {
      weights[i] = weight *= axes[i].size;
      jumps[i] = static_cast<std::uint32_t>(axes[i + 1].stride - axes[i].size * axes[i].stride);
    }
  }

  /// The offsets of the flat indices `index(0)` to `index(N - 1)`.
  template <int N, class Index>
  TREADLE_DEVICE Lanes<int, N> offsets(const Index& index) const {
    Lanes<std::uint32_t, N> sums;  // They may wrap on the way.
    unrolled<N>([&](int i) { sums[i] = index(i) * stride; });
    unrolled<max_rank - 1>([&](int axis) {
      if (axis + 1 >= rank) return;
      unrolled<N>([&](int i) { sums[i] += divide(index(i), weights[axis]) * jumps[axis]; });
    });
    return __builtin_bit_cast(Lanes<int, N>, sums);
  }

  std::uint32_t stride = 0;
  int rank = 1;
  /// After each `weights[i]` indices, the offset moves on by an extra `jumps[i]`.
  Divisor<int> weights[max_rank - 1]{};
  std::uint32_t jumps[max_rank - 1]{};
};

struct Location {
  std::int64_t offset;
  std::int64_t run;  ///< Elements left on the innermost axis.
};

TREADLE_DEVICE Location locate(AxesView view, std::int64_t index) {
  Location location{0, view.axes[0].size - index};
#pragma unroll 1
  for (int i = 0; i + 1 < view.rank; ++i) {
    const FastAxis& axis = view.axes[i];
    const std::int64_t outer = divide(index, axis.size);
    const std::int64_t position = index - outer * axis.size;
    if (i == 0) location.run = axis.size - position;
    location.offset += position * axis.stride;
    index = outer;
  }
  location.offset += index * view.axes[view.rank - 1].stride;
  return location;
}

/// Each lane's offset, given where the window's first is. Those outside the window mean nothing.
template <int N>
TREADLE_DEVICE Lanes<std::int64_t, N> offsets_of(AxesView view, Window<N> window, Location first) {
  const std::int64_t stride = view.axes[0].stride;
  Lanes<std::int64_t, N> offsets;
  if (view.axes[0].size >= N) {
    // The window then meets two runs at most.
    const int turn = first.run < N ? window.first + static_cast<int>(first.run) : N;
    const std::int64_t before = first.offset - window.first * stride;
    const std::int64_t after =
        turn < window.end ? locate(view, window.start + turn).offset - turn * stride : 0;
    unrolled<N>([&](int i) { offsets[i] = (i < turn ? before : after) + i * stride; });
  } else {
    unrolled<N>(
        [&](int i) { offsets[i] = window.has(i) ? locate(view, window.start + i).offset : 0; });
  }
  return offsets;
}

/// Reads a window of a tensor with any strides.
template <int Size, int N>
TREADLE_DEVICE Raw<Size, N> gather(const std::byte* base, AxesView view, Window<N> window) {
  const Location first = locate(view, window.start + window.first);
  const auto* elements = reinterpret_cast<const Unsigned<Size>*>(base);
  Raw<Size, N> raw{};
  if (first.run >= window.end - window.first) {
    if (view.axes[0].stride == 1) {
      return load<Size>(base + (first.offset - window.first) * Size, window);
    }
    if (view.axes[0].stride == 0) {
      const Unsigned<Size> bits = elements[first.offset];
      unrolled<N>([&](int i) { raw.set(i, bits); });
      return raw;
    }
  }
  const Lanes<std::int64_t, N> offsets = offsets_of(view, window, first);
  unrolled<N>([&](int i) {
    if (window.has(i)) raw.set(i, elements[offsets[i]]);
  });
  return raw;
}

template <int Size, int N>
TREADLE_DEVICE void scatter(std::byte* base, AxesView view, Window<N> window,
                            const Raw<Size, N>& raw) {
  const Location first = locate(view, window.start + window.first);
  if (first.run >= window.end - window.first && view.axes[0].stride == 1) {
    return store(base + (first.offset - window.first) * Size, window, raw);
  }
  const Lanes<std::int64_t, N> offsets = offsets_of(view, window, first);
  unrolled<N>([&](int i) {
    if (window.has(i)) reinterpret_cast<Unsigned<Size>*>(base)[offsets[i]] = raw.get(i);
  });
}

/// The flat indices 0 to count - 1, dealt out as `PerThread` windows of N to each thread. A
/// sub-group's windows are neighbours.
template <int N, int PerThread = 1>
struct FlatRange {
  static constexpr std::int64_t per_group = std::int64_t{N} * PerThread * usual_threads;

  std::int64_t count;
  int lead;

  FlatRange() = default;
  /// Windows are aligned to the vectors of `anchor`, whose elements have `size` bytes.
  FlatRange(std::int64_t count, const void* anchor, int size)
      : count(count), lead(lead_of(anchor, size, N)) {}

  Grid grid() const { return {.groups = (count + lead + per_group - 1) / per_group}; }

  TREADLE_DEVICE Window<N> window(Item item, int i = 0) const {
    const std::int64_t first = item.group() * per_group - lead;
    return Window<N>::within(first + (i * usual_threads + item.thread()) * N, count);
  }
};

}  // namespace treadle::detail::gpu
