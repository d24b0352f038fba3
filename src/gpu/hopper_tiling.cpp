#include "gpu/hopper_tiling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace treadle::detail::gpu::tensor {
namespace {

/// Completes rings that have their lines and sharers, with as many stages as fit. False if too few
/// do.
bool lay_out(const Facts& facts, const BoxedProduct& boxed, HopperCut& cut) {
  for (int number = 0; number < 2; ++number) {
    const Boxes& side = boxed.sides[number];
    Ring& ring = cut.rings[number];
    cut.tiles[number] =
        divide_up(side.lines.count, ring.tile_lines * cut.rings[1 - number].sharers);
    // A side with few lines leaves the rest of its slot as it is. Those sums are never stored.
    const int lines =
        ring.sharers > 1 ? ring.tile_lines : std::min(ring.tile_lines, side.lines.count);
    ring.boxes = side.along_terms ? ring.sharers : static_cast<int>(divide_up(lines, block_lines));
    ring.box_lines =
        side.along_terms ? lines / ring.sharers + (side.reuse - 1) * side.shift : block_lines;
    ring.slot_bytes = static_cast<int>(
        divide_up(ring.boxes * ring.box_lines * box_row_bytes, swizzle_period) * swizzle_period);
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
  /// The phases of a transposed convolution are launches that run side by side.
  double siblings;
  double epilogue;  ///< Cycles for a chunk.
  bool fp8;
};

Load load_of(const ContractionProblem& problem, const Product& product, bool has_usual_chain) {
  const auto batches = static_cast<double>(count(product.batch));
  double siblings = 1;
  for (const Phase& phase : product.phases) siblings *= phase.pixel_period;
  double epilogue = 750 + 75 * size_of(product.dst.type);
  for (const Step& step : problem.chain) {
    const bool is_cheap = step.eltwise == EltwiseAlg::relu || step.eltwise == EltwiseAlg::linear;
    epilogue += step.has_operand() ? 300 : is_cheap ? 75 : 1050;
  }
  return {batches, batches * count(product.rows) * product.columns.size, siblings,
          has_usual_chain ? epilogue : 2.5 * epilogue, is_fp8(operands_of(problem, product))};
}

/// In cycles. The constants were fitted to an H100's times for every tiling of 57 products, on
/// which the tiling with the least estimate is within 2% of the fastest, on average.
double estimate(const Facts& facts, const Load& load, const BoxedProduct& boxed,
                const HopperCut& cut) {
  const double multiprocessors = facts.multiprocessors;
  const double jobs = load.batches * cut.tiles[0] * cut.tiles[1] * cut.cluster() * cut.parts.count;
  const double waves = std::ceil(jobs / multiprocessors);
  const double rounds =
      std::ceil(std::min(jobs, multiprocessors) * load.siblings / multiprocessors);
  const double busy = jobs * load.siblings / waves / rounds;

  // A step is bound by the multipliers, by the second-level cache, or by starting its copies.
  const auto& [narrow, wide] = cut.rings;
  const double multiplying = wide.tile_lines * (!cut.alternate ? 4.08 : load.fp8 ? 3.06 : 2.04);
  const double bytes = 1.0 * narrow.slot_bytes / (boxed.sides[0].reuse * narrow.sharers) +
                       1.0 * wide.slot_bytes / (boxed.sides[1].reuse * wide.sharers);
  const double starting = 140 + 75 * std::max(narrow.boxes, wide.boxes);
  const auto fourth = [](double x) { return x * x * x * x; };
  const double step =
      std::sqrt(std::sqrt(fourth(multiplying) + fourth(bytes * busy / 7300) + fourth(starting)));
  const double loop = 1330 + step * cut.parts.steps;

  const bool has_parts = cut.parts.count > 1;
  const double chunk = (has_parts ? 1050 : load.epilogue) + (cut.turned ? 175 : 0);
  const double epilogue = chunk * wide.tile_lines / chunk_columns;
  constexpr double crowding = 1.27;  // When both groups are at work.
  const double all =
      cut.alternate
          ? loop + epilogue + (waves - 1) * std::max(loop, crowding * (loop + epilogue) / 2)
          : waves * (loop + crowding * epilogue);
  const double joining = has_parts ? 11800 + cut.parts.count * load.outputs / 400 : 0;
  return rounds * (all + (cut.cluster() > 1 ? 7100 : 4000)) + load.siblings * joining;
}

}  // namespace

std::optional<HopperTiling> choose_hopper_tiling(const Facts& facts,
                                                 const ContractionProblem& problem,
                                                 const Product& product, bool has_usual_chain) {
  const Load load = load_of(problem, product, has_usual_chain);
  const std::int64_t affordable = most_parts(problem, product);
  std::optional<HopperTiling> best;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const BoxedProduct& boxed, HopperCut cut) {
    if (!lay_out(facts, boxed, cut)) return;
    const double tiles = load.batches * cut.tiles[0] * cut.tiles[1];
    if (tiles > index_limit) return;
    const auto filling = static_cast<std::int64_t>(facts.multiprocessors / (tiles * cut.cluster()));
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
          static_cast<int>(divide_up(boxed->sides[1].lines.count, block_lines));
      const int widest = std::min(blocks_needed, load.fp8 ? most_blocks_of_fp8 : most_blocks);
      for (int number = 0; number < 4 * widest; ++number) {
        HopperCut cut{.turned = turned, .alternate = number / 2 % 2 == 1};
        cut.rings[0].tile_lines = block_lines * (cut.alternate ? 1 : 2);
        cut.rings[1].tile_lines = block_lines * (widest - number / 4);
        cut.rings[shared].sharers = 1 + number % 2;
        // Only the largest tiles gain from sharing their copies.
        if (cut.cluster() > 1 && (cut.alternate || cut.rings[1].tile_lines < 3 * block_lines))
          continue;
        consider(*boxed, cut);
      }
    }
  }
  return best;
}

}  // namespace treadle::detail::gpu::tensor
