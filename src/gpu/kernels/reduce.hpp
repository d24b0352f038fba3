#pragma once

#include "gpu/kernels/vector.hpp"

namespace treadle::detail::gpu {

/// Plain sums that are reduced together.
template <int N>
struct alignas(N == 2 ? 8 : 4) Sums : Lanes<float, N> {
  TREADLE_DEVICE Sums& operator+=(const Sums& other) {
    unrolled<N>([&](int i) { (*this)[i] += other[i]; });
    return *this;
  }
};

using SumPair = Sums<2>;

/// A few lanes of a sub-group that add up a segment together, in an order that depends on the
/// sizes alone.
struct Team {
  Item item;
  int size;
  int member;

  /// The sum of `get(i)` for i below `length`, in every member.
  template <class Get>
  TREADLE_DEVICE auto sum(int length, const Get& get) const {
    decltype(get(0)) total{};
#pragma unroll 4
    for (int i = member; i < length; i += size) total += get(i);
#pragma unroll 1
    for (int mask = 1; mask < size; mask *= 2) {
      for (float& part : total.values) part += item.shuffle_xor(part, mask);
    }
    return total;
  }
};

/// Calls `reduce(team, segment, exists)` for each segment, with as large teams as there are threads
/// for, up to about `longest`. The whole work-group calls this, and teams left without a segment
/// get the first, with `exists` false, since all of a sub-group must take part in its shuffles.
template <class Reduce>
TREADLE_DEVICE void for_each_segment(Item item, int segments, int longest, const Reduce& reduce) {
  const auto log_up = [](int x) { return 32 - numeric::leading_zeros(2U * x - 1) - 1; };
  const int log_teams = 31 - numeric::leading_zeros(static_cast<unsigned>(item.threads()));
  const int log_size =
      clamp(log_teams - log_up(segments), 0, log_up(at_most(item.lanes(), longest)));
  const int thread = item.thread_by_sub_group();
  const Team team{item, 1 << log_size, thread & ((1 << log_size) - 1)};
  // Sub-groups that have no segment at all stay out.
  const int own = thread >> log_size;
  const int sub_groups_first = (thread & -item.lanes()) >> log_size;
#pragma unroll 1
  for (int first = 0; first + sub_groups_first < segments; first += item.threads() >> log_size) {
    const bool exists = first + own < segments;
    reduce(team, exists ? first + own : 0, exists);
  }
}

}  // namespace treadle::detail::gpu
