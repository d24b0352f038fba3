#include "gpu/hopper_tiling.hpp"

#include <algorithm>
#include <limits>

namespace treadle::detail::gpu::tensor {
namespace {

/// Completes rings that have their lines and sharers, with as many stages as fit. False if too few
/// do.
bool lay_out(const Facts& facts, const BoxedProduct& boxed, HopperCut& cut) {
  for (int number = 0; number < 2; ++number) {
    const Boxes& side = boxed.sides[number];
    Ring& ring = cut.rings[number];
    cut.tiles[number] = parts_of(side.lines.count, ring.tile_lines * cut.rings[1 - number].sharers);
    // A side with few lines leaves the rest of its slot as it is. Those sums are never stored.
    const int lines =
        ring.sharers > 1 ? ring.tile_lines : std::min(ring.tile_lines, side.lines.count);
    ring.boxes = side.along_terms ? ring.sharers : static_cast<int>(parts_of(lines, block_lines));
    ring.box_lines =
        side.along_terms ? lines / ring.sharers + (side.reuse - 1) * side.shift : block_lines;
    ring.slot_bytes = static_cast<int>(
        parts_of(ring.boxes * ring.box_lines * box_row_bytes, swizzle_period) * swizzle_period);
  }
  for (cut.stages = most_stages; cut.stages >= 4; --cut.stages) {
    int end = 0;
    for (int number = 0; number < 2; ++number) {
      // A slot that several steps read is free again when the last of them is.
      const int reuse = boxed.sides[number].reuse;
      const int slots = reuse == 1 ? cut.stages : (cut.stages - 2) / reuse + 2;
      cut.rings[number].start = end;
      cut.rings[number].end = end += slots * cut.rings[number].slot_bytes;
    }
    if (end + hopper_fixed_bytes <= facts.local_bytes) return true;
  }
  return false;
}

/// What the time depends on, beside the tiling.
struct Load {
  double batches;
  double outputs;
  double epilogue;  ///< Cycles for a chunk.
  bool fp8;
};

double epilogue_cycles(const ContractionProblem& problem, const Product& product) {
  double cycles = 500 + 50 * size_of(product.dst.type);
  for (const Step& step : problem.chain) {
    const bool is_cheap = step.eltwise == EltwiseAlg::relu || step.eltwise == EltwiseAlg::linear;
    cycles += step.has_operand() ? 200 : is_cheap ? 50 : 700;
  }
  return cycles;
}

/// In cycles, as fitted to an H100's times.
double estimate(const Facts& facts, const Load& load, const BoxedProduct& boxed,
                const HopperCut& cut) {
  const double groups = cut.alternate ? 1 : 2;
  const double columns = cut.rings[1].tile_lines;
  const double items = load.batches * cut.tiles[0] * cut.tiles[1] * cut.cluster() * cut.parts.count;
  const double waves = parts_of(static_cast<std::int64_t>(items), facts.multiprocessors);
  const double busy = std::min<double>(items, facts.multiprocessors);
  const double first = cut.rings[0].slot_bytes / static_cast<double>(boxed.sides[0].reuse);
  const double second = cut.rings[1].slot_bytes / static_cast<double>(boxed.sides[1].reuse);
  // A step is bound by the multipliers, by local memory, or by the second-level cache.
  const double multiplying = groups * columns * 2;
  const double local = groups * (block_lines + columns) + (first + second) / box_row_bytes;
  const double copying =
      (first / cut.rings[0].sharers + second / cut.rings[1].sharers) / std::min(60.0, 4500 / busy);
  const double step =
      std::max({multiplying, local, copying, load.fp8 && cut.alternate ? 2 * multiplying : 200.0});
  const double loop = step * cut.parts.steps;
  const double epilogue = columns / chunk_columns *
                          ((cut.parts.count > 1 ? 700 : load.epilogue) + (cut.turned ? 100 : 0));
  const double joining = cut.parts.count > 1 ? 4000 + cut.parts.count * load.outputs / 300 : 0;
  const double all = cut.alternate
                         ? loop + epilogue + (waves - 1) * std::max(loop, (loop + epilogue) / 2)
                         : waves * (loop + 1.3 * epilogue);
  return all + joining + (cut.cluster() > 1 ? 500 : 0);
}

}  // namespace

std::optional<HopperTiling> choose_hopper_tiling(const Facts& facts,
                                                 const ContractionProblem& problem,
                                                 const Product& product, bool has_usual_chain) {
  const auto batches = static_cast<double>(count(product.batch));
  const Load load{batches, batches * count(product.rows) * product.columns.size,
                  epilogue_cycles(problem, product) * (has_usual_chain ? 1 : 4),
                  is_fp8(operands_of(problem, product))};
  const std::int64_t affordable = most_parts(problem, product);
  std::optional<HopperTiling> best;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const BoxedProduct& boxed, HopperCut cut) {
    if (!lay_out(facts, boxed, cut)) return;
    const double tiles = batches * cut.tiles[0] * cut.tiles[1];
    if (tiles > index_limit) return;
    const auto filling = static_cast<std::int64_t>(facts.multiprocessors / cut.cluster() / tiles);
    const std::int64_t most = std::min({filling, affordable, boxed.steps / 4});
    for (int split = 0; split < (most > 1 ? 2 : 1); ++split) {
      cut.parts = cut_into_parts(boxed.steps, split == 0 ? 1 : most,
                                 boxed.sides[0].reuse * boxed.sides[1].reuse);
      const double time = estimate(facts, load, boxed, cut);
      if (time < least) best = HopperTiling{boxed, cut};
      least = std::min(least, time);
    }
  };
  for (const bool share_taps : {false, true}) {
    auto boxed = find_boxes(problem, product, share_taps);
    if (!boxed) continue;
    for (const bool turned : {false, true}) {
      if (turned && !has_usual_chain) break;
      if (turned) std::swap(boxed->sides[0], boxed->sides[1]);
      const int shared = boxed->sides[1].is_window ? 0 : 1;
      const auto blocks_needed =
          static_cast<int>(parts_of(boxed->sides[1].lines.count, block_lines));
      const int widest = std::min(blocks_needed, load.fp8 ? most_blocks_of_fp8 : most_blocks);
      for (int number = 0; number < 4 * widest; ++number) {
        HopperCut cut{.turned = turned, .alternate = number / 2 % 2 == 1};
        cut.rings[0].tile_lines = block_lines * (cut.alternate ? 1 : 2);
        cut.rings[1].tile_lines = block_lines * (widest - number / 4);
        cut.rings[shared].sharers = 1 + number % 2;
        consider(*boxed, cut);
      }
    }
  }
  return best;
}

}  // namespace treadle::detail::gpu::tensor
