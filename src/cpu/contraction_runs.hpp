#pragma once

// A product's rows and terms, as runs along their innermost axes.

#include <span>
#include <vector>

#include "cpu/contraction_plan.hpp"

namespace treadle::detail::cpu::gemm {

/// Steps along the innermost axis of rows or of terms. `start` is their number in a block or chunk.
struct Run {
  Extent first;
  std::int64_t start;
  std::int64_t length;
};

/// A task's part of dst.
struct Block {
  std::int64_t batch;
  std::int64_t row;
  std::int64_t rows;
  std::int64_t column;
  std::int64_t columns;
};

/// Narrows the steps `first` to `end` - 1 from `position` to those inside the tensor.
inline void clip(Bounds bounds, Position position, Position step, std::int64_t& first,
                 std::int64_t& end) {
  if (step == 0 && !bounds.contains(position)) first = end;
  while (first < end && !bounds.contains(position + first * step)) ++first;
  while (first < end && !bounds.contains(position + (end - 1) * step)) --end;
}

void list_terms(const Product& product, const Blocking& blocking, std::int64_t chunk,
                std::vector<Run>& runs);
void list_rows(const Product& product, std::int64_t first, std::int64_t rows,
               std::vector<Run>& runs);

/// Rows that a kernel takes in one call.
struct Strip {
  std::span<const Run> runs;
  int rows;
  /// Its rows meet other terms than those of the strip before.
  bool is_new_kind;
};

/// Cuts blocks into strips. Where padding is skipped, a strip has rows of one kind: the same terms
/// lead all of them outside the tensor. So a block of a 3x3 convolution falls into its interior,
/// four edges and four corners, and no kernel has to test a position.
class StripCutter {
 public:
  /// The strips last until the next call. If that has the same rows and the same `owner`, which
  /// names the product, they are used again. With `by_taps` only the one at `tap` counts, and each
  /// needs a cutter of its own.
  std::span<const Strip> cut(std::int64_t owner, const Product& product, const Blocking& blocking,
                             const Block& block, Position tap);

 private:
  /// The positions of the first and the last term that lie inside.
  using Reach = std::array<Position, 2>;

  struct Kind {
    Reach reach;
    std::int64_t rows;
    std::vector<Run> runs;
  };

  static Reach reach_of(const Product& product, Position position);
  void sort_in(const Product& product, const Run& run);
  void sort_by_tap(const Product& product, const Run& run, Position tap);
  void add(const Reach& reach, const Run& run, const Extent& step);
  /// Cuts the kinds into strips, and forgets them.
  void cut_kinds(const Extent& step, int most);

  std::array<std::int64_t, 2> cut_for_{};  // The owner, and the first row.
  std::vector<Run> lines_;
  std::vector<Kind> kinds_;  // Those beyond `kind_count_` keep their memory for later.
  std::size_t kind_count_ = 0;
  std::vector<Run> runs_;
  std::vector<Strip> strips_;
};

/// What the last step along all these axes adds to a position.
inline Position span_of(const Extents& axes) {
  Position span = 0;
  for (const Extent& axis : axes) span += (axis.size - 1) * axis.position;
  return span;
}

/// The steps `first` to `end` - 1 of a run.
inline Run part_of(const Run& run, const Extent& step, std::int64_t first, std::int64_t end) {
  return {{0, run.first.a + first * step.a, run.first.b + first * step.b,
           run.first.dst + first * step.dst, run.first.position + first * step.position},
          run.start + first,
          end - first};
}

}  // namespace treadle::detail::cpu::gemm
