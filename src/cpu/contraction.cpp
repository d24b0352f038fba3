// Contractions: the walk through a product's blocks.

#include <algorithm>
#include <atomic>
#include <utility>

#include "cpu/contraction_epilogue.hpp"
#include "cpu/contraction_factors.hpp"
#include "cpu/contraction_lookahead.hpp"

namespace treadle::detail::cpu::gemm {
namespace {

class ProductRun {
 public:
  ProductRun(const CpuDevice& device, const ContractionProblem& problem, const Product& product,
             Scheme scheme)
      : device_(device),
        product_(product),
        blocking_(choose_blocking(machine_of(device), problem, product_, scheme)),
        epilogue_(device, problem, product, blocking_),
        multiply_(kernel_of(machine_of(device), product_, blocking_)),
        zero_points_{problem.a.zero_point, problem.b.zero_point},
        elements_{problem.desc(problem.a.slot).elements(), problem.desc(problem.b.slot).elements()},
        rows_(count(product_.rows)),
        batches_(count(product_.batch)),
        blocks_(batches_ * blocking_.column_blocks * blocking_.row_blocks) {}

  std::size_t scratch_bytes() const {
    if (blocking_.splits == 1) return 0;
    return (blocking_.splits * batches_ * rows_ * split_pitch() + granule) * sizeof(float);
  }

  void run(const Call& call) const {
    const ZeroPoints zero_points = zero_points_of(call, zero_points_);
    const bool is_wide = !fit_words(product_, blocking_, call, zero_points, elements_);
    device_.threads.run(blocks_ * blocking_.splits,
                        [&](std::int64_t task) { sum_block(call, task, zero_points, is_wide); });
    if (blocking_.splits == 1) return;
    device_.threads.run(blocks_, [&](std::int64_t task) { join_splits(call, block_of(task)); });
  }

 private:
  struct Memory {
    std::vector<StripCutter> cutters;
    Lookahead lookahead;
    ThreadBuffer sums;
  };

  Block block_of(std::int64_t number) const {
    const auto take = [&](std::int64_t size) {
      return size == 1 ? 0 : std::exchange(number, number / size) % size;
    };
    // Groups whose channels share cache lines follow each other.
    const bool groups_inner =
        product_.batch.size() == 1 && product_.batch[0].a < product_.rows[0].a;
    const std::int64_t group = groups_inner ? take(batches_) : 0;
    const std::int64_t down = take(blocking_.row_blocks);
    const std::int64_t row = down * blocking_.rows;
    const std::int64_t column = take(blocking_.column_blocks) * blocking_.columns;
    return {group + number, row, down + 1 == blocking_.row_blocks ? rows_ - row : blocking_.rows,
            column, std::min(blocking_.columns, product_.columns.size - column)};
  }

  std::int64_t first_chunk(std::int64_t split) const {
    return blocking_.chunks * split / blocking_.splits;
  }

  /// A task's first stage. After the last task, it has no rows.
  Stage stage_of(const Call& call, std::int64_t task) const {
    if (task == blocks_ * blocking_.splits) return {};
    const Block block = block_of(task % blocks_);
    const Extent batch = offsets(product_.batch, block.batch);
    const auto address = [&](const Access& factor, std::int64_t offset) {
      return factor.slot < 0 ? 0
                             : reinterpret_cast<std::uintptr_t>(call.slots[factor.slot]) +
                                   (factor.offset + offset) * size_of(factor.type);
    };
    const std::int64_t steps = block.column / std::max(product_.packing.columns, 1);
    return {block, first_chunk(task / blocks_),
            address(product_.a, batch.a + block.column * product_.columns.a),
            address(product_.b, batch.b + steps * product_.columns.b)};
  }

  std::int64_t split_pitch() const {
    return round_up(product_.columns.size, device_.contraction.lanes);
  }

  SumsOfBlock sums_of_split(const Call& call, const Block& block, std::int64_t split) const {
    const std::int64_t row = (split * batches_ + block.batch) * rows_ + block.row;
    return {call.scratch_at<float>(0) + row * split_pitch() + block.column, split_pitch()};
  }

  /// With one chunk, each strip's sums are finished before the next needs their place.
  bool keeps_all_sums() const { return blocking_.chunks > 1 || blocking_.by_rows; }

  SumsOfBlock own_sums(const Block& block, ThreadBuffer& buffer) const {
    // Without gaps, the epilogue takes many rows at a time.
    const bool joins = block.columns == product_.columns.size && !epilogue_.is_direct();
    const std::int64_t pitch = blocking_.by_rows || blocking_.has_few_rows()
                                   ? odd_lines(block.columns)
                               : joins ? block.columns
                                       : round_up(block.columns, device_.contraction.lanes);
    const std::int64_t rows = keeps_all_sums() ? block.rows : blocking_.strip();
    return {reinterpret_cast<float*>(buffer.take(rows * pitch * word_bytes)), pitch};
  }

  /// The last run goes on past the strip, for the kernel to look ahead.
  void place_rows(const Strip& strip, std::uintptr_t a, std::int64_t pitch, Row* rows,
                  Tiles& tiles) const {
    tiles.rows = rows;
    tiles.row_count = strip.rows;
    const std::int64_t size = size_of(product_.a.type);
    const Row step{static_cast<std::uintptr_t>(product_.rows[0].a * size), pitch,
                   product_.rows[0].dst};
    std::int64_t done = 0;
    for (const Run& run : strip.runs) {
      Row row{a + run.first.a * size, (keeps_all_sums() ? run.start : done) * pitch, run.first.dst};
      done += run.length;
      for (std::int64_t left = run.length + (done == strip.rows ? tallest_tile : 0); left > 0;
           --left) {
        *rows++ = std::exchange(row, {row.a + step.a, row.sums + step.sums, row.dst + step.dst});
      }
    }
  }

  /// Leaves the kernel nothing to do but finish the sums.
  void sum_wide(const Factors& factors, const Strip& strip, bool starts, float* sums,
                Tiles& tiles) const {
    for (const Row* row = tiles.rows; const Run& run : strip.runs) {
      for (std::int64_t i = 0; i < run.length; ++i, ++row) {
        if (starts) std::fill_n(sums + row->sums, tiles.columns, 0.0F);
        factors.add_wide(part_of(run, product_.rows[0], i, i).first, tiles.columns,
                         sums + row->sums);
      }
    }
    tiles.partial = sums;
  }

  /// These kernels only add to the sums, so the main one ends them, with no terms of its own.
  void sum_few_rows(float* sums, bool ends, Tiles tiles) const {
    for (int r = 0; r < tiles.row_count && tiles.partial == nullptr; ++r) {
      std::fill_n(sums + tiles.rows[r].sums, round_up(tiles.columns, device_.contraction.lanes),
                  0.0F);
    }
    float* out = std::exchange(tiles.out, sums);
    multiply_(tiles);
    if (!ends) return;
    tiles.out = out;
    tiles.partial = sums;
    tiles.segment_count = 0;
    tiles.panel = device_.contraction.widest_panel;
    device_.contraction.panels(Word::f32)(tiles);
  }

  void finish_strip(const Call& call, const Block& block, const Strip& strip, const Row* rows,
                    SumsOfBlock sums) const {
    Block part = block;
    part.rows = 0;
    for (const Run& run : strip.runs) {
      if (part.rows == 0) part.row = block.row + run.start;
      part.rows += run.length;
      if (&run != &strip.runs.back() && (&run + 1)->start == run.start + run.length) continue;
      epilogue_.finish(call, part, {sums.data + rows->sums, sums.pitch});
      rows += std::exchange(part.rows, 0);
    }
  }

  std::span<const Strip> strips_of(const Stage& stage, std::span<const Run> terms,
                                   std::vector<StripCutter>& cutters) const {
    const bool by_taps = blocking_.by_taps;
    const std::size_t tap =
        by_taps ? stage.chunk / divide_up(product_.terms[0].size, blocking_.inner) : 0;
    if (cutters.size() <= tap) cutters.resize(tap + 1);
    return cutters[tap].cut(number_, product_, blocking_, stage.block,
                            by_taps ? terms[0].first.position : 0);
  }

  void sum_block(const Call& call, std::int64_t task, ZeroPoints zero_points, bool is_wide) const {
    thread_local Memory memory;
    auto& [cutters, lookahead, buffer] = memory;
    Stage stage = stage_of(call, task);
    const Block& block = stage.block;
    const std::int64_t split = task / blocks_;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* b = reinterpret_cast<const std::byte*>(stage.b);
    Factors factors(device_, product_, blocking_, stage.a, b, zero_points);
    const SumsOfBlock sums =
        blocking_.splits > 1 ? sums_of_split(call, block, split) : own_sums(block, buffer);
    const bool wishes = blocking_.wishes_a || blocking_.wishes_b;

    Row rows[most_dot_rows + tallest_tile];
    const std::int64_t first = stage.chunk;
    for (const std::int64_t end = first_chunk(split + 1); stage.chunk < end; ++stage.chunk) {
      Tiles tiles{};
      tiles.columns = block.columns;
      tiles.partial = stage.chunk > first ? sums.data : nullptr;
      tiles.out = sums.data;
      tiles.is_out_cold = keeps_all_sums();
      const auto terms = factors.start_chunk(stage.chunk, tiles);
      const std::span<const Strip> strips = strips_of(stage, terms, cutters);
      const bool is_last = stage.chunk + 1 == end;
      const bool ends = is_last && blocking_.splits == 1;
      if (ends) epilogue_.aim(call, block, offsets(product_.batch, block.batch).dst, tiles);
      if (wishes) {
        lookahead.start_stage(
            product_, blocking_, stage, terms,
            is_last ? stage_of(call, task + 1) : Stage{block, stage.chunk + 1, stage.a, stage.b});
      }
      const float* row_bias = tiles.row_bias;
      for (auto rest = strips; !rest.empty(); rest = rest.subspan(1)) {
        const Strip& strip = rest[0];
        if (row_bias != nullptr) tiles.row_bias = row_bias + strip.runs[0].start;
        place_rows(strip, stage.a, sums.pitch, rows, tiles);
        if (is_wide) {
          sum_wide(factors, strip, stage.chunk == first, sums.data, tiles);
        } else {
          factors.start_strip(strip, rows, tiles);
        }
        if (wishes) tiles.wishes = lookahead.wish(rest, tiles);
        blocking_.has_few_rows() ? sum_few_rows(sums.data, ends, tiles) : multiply_(tiles);
        if (ends && !epilogue_.is_direct() && !blocking_.by_rows) {
          finish_strip(call, block, strip, rows, sums);
        }
      }
    }
    if (blocking_.by_rows && blocking_.splits == 1) epilogue_.finish(call, block, sums);
  }

  void join_splits(const Call& call, const Block& block) const {
    const auto add = device_.map.narrow.apply({.action = Action::binary, .binary = BinaryAlg::add});
    // The kernel writes whole granules, so it sums a row beside the block.
    thread_local ThreadBuffer buffer;
    thread_local ThreadBuffer line_buffer;
    const std::int64_t pitch = blocking_.by_rows ? odd_lines(block.columns) : block.columns;
    auto* total = reinterpret_cast<float*>(buffer.take(block.rows * pitch * word_bytes));
    auto* line = reinterpret_cast<float*>(line_buffer.take(block.columns * word_bytes));
    const SumsOfBlock first = sums_of_split(call, block, 0);
    const std::int64_t distance = sums_of_split(call, block, 1).data - first.data;
    for (std::int64_t row = 0; row < block.rows; ++row) {
      const float* part = first.data + row * first.pitch;
      for (std::int64_t split = 1; split < blocking_.splits; ++split) {
        add(split == 1 ? part : line, part + split * distance, line, block.columns, 1, 0);
      }
      std::copy_n(line, block.columns, total + row * pitch);
    }
    epilogue_.finish(call, block, {total, pitch});
  }

  static inline std::atomic<std::int64_t> made_ = 0;

  std::int64_t number_ = ++made_;
  const CpuDevice& device_;
  Product product_;
  Blocking blocking_;
  ProductEpilogue epilogue_;
  ContractionKernels::Multiply multiply_;
  std::array<int, 2> zero_points_;  // Slots.
  std::array<std::int64_t, 2> elements_;
  std::int64_t rows_;
  std::int64_t batches_;
  std::int64_t blocks_;
};

class ContractionRoutine final : public Routine {
 public:
  ContractionRoutine(const CpuDevice& device, const ContractionProblem& problem,
                     const std::vector<Product>& products, Scheme scheme) {
    std::size_t most = 0;
    runs_.reserve(products.size());
    for (const Product& product : products) {
      runs_.emplace_back(device, problem, product,
                         product.is_bias_gradient() ? Scheme::panels : scheme);
      most = std::max(most, runs_.back().scratch_bytes());
    }
    reserve(most);
  }

  void run(const Call& call) const override {
    for (const ProductRun& product : runs_) product.run(call);
  }

 private:
  std::vector<ProductRun> runs_;
};

}  // namespace

std::unique_ptr<Routine> blocked_routine(const CpuDevice& device, const ContractionProblem& problem,
                                         const std::vector<Product>& products, Scheme scheme) {
  return std::make_unique<ContractionRoutine>(device, problem, products, scheme);
}

}  // namespace treadle::detail::cpu::gemm
