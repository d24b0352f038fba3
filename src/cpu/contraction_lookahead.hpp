#pragma once

// Lists the cache lines that a thread will need next, for its kernel to ask for while it
// multiplies. Otherwise the first tile to touch them waits, and memory is idle during the others.

#include <span>
#include <vector>

#include "cpu/contraction_runs.hpp"

namespace treadle::detail::cpu::gemm {

/// A block at one of its chunks. The addresses are those of the batch's a and the block's b.
struct Stage {
  Block block;
  std::int64_t chunk;
  std::uintptr_t a;
  std::uintptr_t b;
};

class Lookahead {
 public:
  /// `next` is the stage that the thread is likely to do after this one; it may have no rows.
  void start_stage(const Product& product, const Blocking& blocking, const Stage& stage,
                   std::span<const Run> terms, const Stage& next);
  /// Wishes for the rows of the strip after `strips[0]`, and for a share of the next stage's b.
  const Wish* wish(std::span<const Strip> strips, const Tiles& tiles);

 private:
  /// So many steps of so many bytes.
  struct Side {
    std::int64_t count;
    std::int64_t step;
  };

  /// Adds nothing if neither side is dense. Each step of a wish is a cache line.
  static void add_rectangle(std::uintptr_t address, Side one, Side other, std::vector<Wish>& list);
  void keep_distinct(std::span<const Run> terms, std::vector<Run>& kept) const;
  void add_b(const Stage& stage);
  void add_a(std::uintptr_t a, std::span<const Run> rows, std::span<const Run> terms);

  const Product* product_ = nullptr;
  const Blocking* blocking_ = nullptr;
  std::uintptr_t a_ = 0;
  std::uintptr_t next_a_ = 0;
  std::int64_t rows_left_ = 0;
  std::vector<Run> terms_;
  std::vector<Run> all_next_terms_;
  std::vector<Run> next_terms_;
  std::vector<Run> next_rows_;
  std::vector<Wish> for_strip_;
  std::vector<Wish> for_stage_;
  std::size_t granted_ = 0;  // Of `for_stage_`.
  std::int64_t lines_left_ = 0;
};

}  // namespace treadle::detail::cpu::gemm
