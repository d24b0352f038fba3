#pragma once

#include "gpu/kernels/vector.hpp"

namespace treadle::detail::gpu {

/// Two plain sums.
struct alignas(8) SumPair {
  float first;
  float second;
};

TREADLE_DEVICE SumPair merge(SumPair a, SumPair b) {
  return {a.first + b.first, a.second + b.second};
}

/// The statistics of some values. Their mean is centre + offset, to more bits than a float has.
struct alignas(16) Moments {
  /// Values whose squares overflow are multiplied by this first.
  static constexpr float shrink = 0x1p-86F;

  float count;
  float centre;
  float offset;
  /// The sum of squared deviations; if negative, minus that of the shrunk deviations.
  float squares;
};

TREADLE_DEVICE Moments merge(Moments a, Moments b) {
  if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
  const float count = a.count + b.count;
  const float share = b.count * quick_reciprocal(count);
  const float delta = (b.centre - a.centre) + (b.offset - a.offset);
  const float step = fma(delta, share, a.offset);
  const float centre = a.centre + step;
  float squares = fma(delta * delta, a.count * share, a.squares + b.squares);
  if (a.squares < 0 || b.squares < 0 || squares == infinity) {
    const auto shrunk = [](float s) { return s < 0 ? -s : s * Moments::shrink * Moments::shrink; };
    const float small = delta * Moments::shrink;
    squares = -fma(small * small, a.count * share, shrunk(a.squares) + shrunk(b.squares));
  }
  return {count, centre, step - (centre - a.centre), squares};
}

template <class Sums>
TREADLE_DEVICE Sums shuffle_xor(Item item, Sums sums, int mask) {
  constexpr int count = sizeof(Sums) / sizeof(float);
  auto parts = __builtin_bit_cast(Lanes<float, count>, sums);
  unrolled<count>([&](int i) { parts[i] = item.shuffle_xor(parts[i], mask); });
  return __builtin_bit_cast(Sums, parts);
}

/// For each segment, merges `get(segment, i)` for i below `length(segment)`, and has one thread
/// call `put(segment, total)`. The whole work-group calls this; a few lanes of a sub-group take
/// each segment, in an order that depends on the sizes alone.
template <class Length, class Get, class Put>
TREADLE_DEVICE void reduce_segments(Item item, int segments, int longest, const Length& length,
                                    const Get& get, const Put& put) {
  int log_team = 0;
  while (1 << log_team < at_most(item.lanes(), longest) && segments << (log_team + 1) <= item.threads()) {
    ++log_team;
  }
  const int team = 1 << log_team;
  const int thread = item.thread_by_sub_group();
  const int member = thread & (team - 1);
#pragma unroll 1
  for (int first = 0; first < segments; first += item.threads() >> log_team) {
    const int segment = first + (thread >> log_team);
    const int end = segment < segments ? length(segment) : 0;
    using Sums = decltype(get(0, 0));
    constexpr int batch = 4;
    Sums total{};
#pragma unroll 1
    for (int i = member; i < end; i += batch * team) {
      Sums parts[batch];
      unrolled<batch>([&](int j) {
        parts[j] = i + j * team < end ? get(segment, i + j * team) : Sums{};
      });
      total = merge(total, merge(merge(parts[0], parts[1]), merge(parts[2], parts[3])));
    }
#pragma unroll 1
    for (int mask = 1; mask < team; mask *= 2) total = merge(total, shuffle_xor(item, total, mask));
    if (member == 0 && segment < segments) put(segment, total);
  }
}

}  // namespace treadle::detail::gpu
