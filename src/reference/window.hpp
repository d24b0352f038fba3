#pragma once

// Windows, spelled out as lists.

#include <algorithm>
#include <vector>

#include "reference/reference.hpp"
#include "reference/total.hpp"

namespace treadle::detail::reference {

class Windows {
 public:
  /// Along `axis`, position `out` of dst reads position `in` of src. `number` is this axis's share
  /// of the index that max pooling saves.
  void link(int axis, std::int64_t out, std::int64_t in, double weight = 1,
            std::int64_t number = 0) {
    add(inputs_[axis], out, {in, weight, number});
    add(readers_[axis], in, {out, weight, number});
  }
  /// Until this is called for an axis, each of its positions reads itself.
  void gather_along(int axis) { gathers_[axis] = true; }

  /// Calls `visit(position, weight, number)` for each element of src that one of dst reads.
  template <class Visit>
  void for_each_input(const Dims& position, const Visit& visit) const {
    walk(inputs_, position, 1, 1, 0, visit);
  }
  /// The same for each element of dst that reads one of src.
  template <class Visit>
  void for_each_reader(const Dims& position, const Visit& visit) const {
    walk(readers_, position, 1, 1, 0, visit);
  }

 private:
  struct Link {
    std::int64_t position;
    double weight;
    std::int64_t number;
  };
  using Links = std::vector<std::vector<Link>>;  // For each position of an axis.
  static constexpr int most_axes = 5;

  static void add(Links& links, std::int64_t from, Link link) {
    if (from >= std::ssize(links)) links.resize(from + 1);
    links[from].push_back(link);
  }

  template <class Visit>
  void walk(const Links* links, const Dims& position, int axis, double weight, std::int64_t number,
            const Visit& visit) const {
    if (axis >= std::min(position.size(), most_axes)) return visit(position, weight, number);
    if (!gathers_[axis]) return walk(links, position, axis + 1, weight, number, visit);
    if (position[axis] >= std::ssize(links[axis])) return;
    Dims other = position;
    for (const Link& link : links[axis][position[axis]]) {
      other[axis] = link.position;
      walk(links, other, axis + 1, weight * link.weight, number + link.number, visit);
    }
  }

  bool gathers_[most_axes] = {};
  Links inputs_[most_axes];
  Links readers_[most_axes];
};

/// The allowance of a sum whose s32 terms must not pass through f32: double's.
inline Estimate in_double(Estimate sum) { return {sum.value, sum.error * 0x1p-24}; }

}  // namespace treadle::detail::reference
