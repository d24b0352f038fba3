#pragma once

// Sums along a contiguous line, by the threads that share it.

#include "gpu/kernels/line_access.hpp"

namespace treadle::detail::gpu {

/// Any struct of words, from the lane whose number differs by `mask`.
template <class T>
TREADLE_DEVICE T shuffled(Item item, const T& value, int mask) {
  auto words = __builtin_bit_cast(Lanes<float, sizeof(T) / 4>, value);
  unrolled<sizeof(T) / 4>([&](int i) { words[i] = item.shuffle_xor(words[i], mask); });
  return __builtin_bit_cast(T, words);
}

/// The neighbouring threads that share a contiguous line. The whole work-group calls its functions.
class RowTeam {
 public:
  static std::size_t local_bytes(int threads) { return 16 + threads * 4; }

  TREADLE_DEVICE RowTeam(Item item, const LineTiling& t, std::byte* local)
      : number(divide(item.thread_by_sub_group(), t.across)),
        member(item.thread_by_sub_group() - number * t.copies),
        item_(item),
        t_(t),
        local_(local) {}

  /// Of all members' totals, in each.
  template <class Total, class Join>
  TREADLE_DEVICE Total join(Total total, const Join& join) {
    const int lanes = item_.lanes();
    unrolled<6>([&](int step) {
      const int mask = 1 << step;
      if (mask < lanes && mask < t_.copies) total = join(total, shuffled(item_, total, mask));
    });
    if (t_.copies <= lanes) return total;
    static_assert(sizeof(Total) <= 8, "local memory has no more room for sub-groups of 4");
    // Two places take turns, which saves a barrier.
    turn_ = item_.threads() * 2 - turn_;
    auto* totals = reinterpret_cast<Total*>(local_ + 16 + turn_) + number * (t_.copies / lanes);
    if (member % lanes == 0) totals[member / lanes] = total;
    item_.barrier();
    total = totals[0];
#pragma unroll 1
    for (int i = 1; i < t_.copies / lanes; ++i) total = join(total, totals[i]);
    return total;
  }

  /// Merges the states of a cluster's work-groups.
  template <class Math, class State>
  TREADLE_DEVICE State across_cluster(const Math& math, State state) const {
    auto* own = reinterpret_cast<State*>(local_);
    if (member == 0) *own = state;
    item_.cluster_barrier();
    state = *item_.local_of_peer(own, member & (t_.splits - 1));
    // Local memory must outlive the peers' reading. After the stores, this would wait for them.
    item_.cluster_barrier();
#pragma unroll 1
    for (int mask = 1; mask < t_.splits; mask *= 2) {
      State other = shuffled(item_, state, mask);
      if ((member & mask) != 0) {
        const State first = other;
        other = state;
        state = first;
      }
      state = math.merge(state, other);
    }
    return state;
  }

  const int number;
  const int member;

 private:
  Item item_;
  const LineTiling& t_;
  std::byte* local_;
  int turn_ = 0;
};

}  // namespace treadle::detail::gpu
