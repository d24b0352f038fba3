#pragma once

// The elements of a tensor that are reduced together.

#include <vector>

#include "reference/reference.hpp"

namespace treadle::detail::reference {

/// Cuts a shape into equal boxes, numbered in row-major order.
class Groups {
 public:
  /// `counts` has the number of boxes along each axis.
  Groups(const Dims& dims, const Dims& counts) : counts_(counts), box_(dims) {
    for (int axis = 0; axis < dims.size(); ++axis) {
      box_[axis] = counts[axis] == 0 ? 1 : dims[axis] / counts[axis];
    }
  }

  /// How many elements each has.
  std::int64_t size() const { return product(box_); }

  std::int64_t of(const Dims& position) const {
    std::int64_t group = 0;
    for (int axis = 0; axis < box_.size(); ++axis) {
      group = group * counts_[axis] + (counts_[axis] == 1 ? 0 : position[axis] / box_[axis]);
    }
    return group;
  }

  /// Calls `visit(position)` for each element of a group.
  template <class Visit>
  void for_each(std::int64_t group, const Visit& visit) const {
    Dims first = box_;
    for (int axis = box_.size() - 1; axis >= 0; group /= counts_[axis--]) {
      first[axis] = group % counts_[axis] * box_[axis];
    }
    Dims position = first;
    for (std::int64_t left = size(); left > 0; --left) {
      visit(position);
      for (int axis = box_.size() - 1; axis >= 0; --axis) {
        if (++position[axis] < first[axis] + box_[axis]) break;
        position[axis] = first[axis];
      }
    }
  }

  /// `compute(group)` of each group.
  template <class Compute>
  auto map(const Job& job, const Compute& compute) const {
    std::vector<decltype(compute(0))> results(product(counts_));
    job.threads.run(std::ssize(results), [&](std::int64_t i) { results[i] = compute(i); });
    return results;
  }

 private:
  static std::int64_t product(const Dims& dims) {
    std::uint64_t all = 1;  // Beside an empty axis, the others may overflow it.
    for (const std::int64_t size : dims) all *= size;
    return static_cast<std::int64_t>(all);
  }

  Dims counts_;
  Dims box_;
};

/// A position's number in row-major order.
inline std::int64_t number_of(const Dims& position, const Dims& dims) {
  return Groups(dims, dims).of(position);
}

}  // namespace treadle::detail::reference
