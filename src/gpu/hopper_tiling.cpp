#include "gpu/hopper_tiling.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace treadle::detail::gpu::tensor {
namespace {

/// For a ring that has its lines and sharers.
void choose_boxes(const Boxes& side, Ring& ring) {
  // A side with few lines leaves the rest of its slot as it is. Those sums are never stored.
  const int lines =
      ring.sharers > 1 ? ring.tile_lines : std::min(ring.tile_lines, side.lines.count);
  ring.boxes = side.along_terms ? ring.sharers : static_cast<int>(divide_up(lines, block_lines));
  ring.box_lines =
      side.along_terms ? lines / ring.sharers + (side.reuse - 1) * side.shift : block_lines;
  ring.slot_bytes = static_cast<int>(
      divide_up(ring.boxes * ring.box_lines * box_row_bytes, swizzle_period) * swizzle_period);
}

/// Completes rings that have their lines and sharers, with as many stages as fit. False if too few
/// do.
bool lay_out(const Facts& facts, const BoxedProduct& boxed, HopperCut& cut) {
  for (int number = 0; number < 2; ++number) {
    const Boxes& side = boxed.sides[number];
    Ring& ring = cut.rings[number];
    cut.tiles[number] =
        divide_up(side.lines.count, ring.tile_lines * cut.rings[1 - number].sharers);
    choose_boxes(side, ring);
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

/// The narrowest tail that adds no wave. Nothing if there is none.
std::optional<HopperCut> with_tail(const Facts& facts, const BoxedProduct& boxed, HopperCut cut) {
  const std::int64_t clusters = facts.multiprocessors / cut.cluster();
  const auto [rows, columns] = cut.tiles;
  const std::int64_t whole_waves = (rows * columns - 1) / clusters;
  const int widest = cut.rings[1].tile_lines / block_lines;
  const int lines = block_lines * cut.rings[0].sharers;
  cut.tiles[1] = whole_waves * clusters / rows;
  const std::int64_t left = divide_up(boxed.sides[1].lines.count, lines) - cut.tiles[1] * widest;
  for (int blocks = 1; blocks < widest && cut.tiles[1] > 0; ++blocks) {
    cut.tail_tiles = divide_up(left, blocks);
    if (rows * (cut.tiles[1] + cut.tail_tiles) > (whole_waves + 1) * clusters) continue;
    cut.tail = {.tile_lines = blocks * block_lines, .sharers = cut.rings[1].sharers};
    choose_boxes(boxed.sides[1], cut.tail);
    return cut;
  }
  return std::nullopt;
}

bool may_pack(const Product& product, const TileChain& chain, const Lines& columns) {
  if (!chain.usual || size_of(product.a.type) != 2 || size_of(product.dst.type) != 2) return false;
  const UsualSteps& usual = *chain.usual;
  if (usual.scales[0] >= 0 || usual.dst_scale >= 0 || usual.dst_zero_point >= 0) return false;
  if (usual.bias < 0) return true;
  const TileTensor& bias = chain.operands[usual.bias];
  return columns.used == columns.count && bias.columns[0].stride == 1 && is_constant(bias.batch);
}

/// Nothing unless dst is a batch of plain matrices, and the tiles have no gaps. A step's tensor
/// leaves no room for a chunk to wait in.
std::optional<Boxes> boxes_of_dst(const TileChain& chain, const BoxedProduct& boxed) {
  if (chain.usual_slots().size() > 1) return std::nullopt;
  const TileTensor& dst = chain.dst;
  Boxes boxes{.tensor = dst.access, .rank = 3};
  int axis = 0;
  for (const auto* axes : {&dst.columns, &dst.rows, &dst.batch}) {
    const Axis& own = axes->front();
    if (axes->size() > 1 || (own.size > 1 && own.stride <= 0)) return std::nullopt;
    boxes.sizes[axis] = own.size;
    boxes.strides[axis++] = own.stride;
  }
  const auto has_gaps = [](const Boxes& side) { return side.lines.used != side.lines.pitch; };
  return std::ranges::any_of(boxed.sides, has_gaps) ? std::nullopt : std::optional(boxes);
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
/// which the tiling with the least estimate is within 2% of the fastest, on average; and those
/// of tails and packed chunks to the six best tilings of 50 more.
double estimate(const Facts& facts, const Load& load, const BoxedProduct& boxed,
                const HopperCut& cut) {
  const double multiprocessors = facts.multiprocessors;
  const double jobs = load.batches * cut.tiles[0] * (cut.tiles[1] + cut.tail_tiles) *
                      cut.cluster() * cut.parts.count;
  const double waves = std::ceil(jobs / multiprocessors);
  const double rounds =
      std::ceil(std::min(jobs, multiprocessors) * load.siblings / multiprocessors);
  const double busy = jobs * load.siblings / waves / rounds;

  // A step is bound by the multipliers, by the second-level cache or the way from it, or by
  // starting its copies.
  const auto loop = [&](const Ring& wide) {
    const Ring& narrow = cut.rings[0];
    const double multiplying = wide.tile_lines * (!cut.alternate ? 4.08 : load.fp8 ? 3.06 : 2.04);
    const double bytes[] = {1.0 * narrow.slot_bytes / boxed.sides[0].reuse,
                            1.0 * wide.slot_bytes / boxed.sides[1].reuse};
    const double fetching =
        std::max((bytes[0] / narrow.sharers + bytes[1] / wide.sharers) * busy / 7300,
                 (bytes[0] + bytes[1]) / 75);
    const double starting = 140 + 75 * std::max(narrow.boxes, wide.boxes);
    const auto fourth = [](double x) { return x * x * x * x; };
    return 1330 + cut.parts.steps * std::sqrt(std::sqrt(fourth(multiplying) + fourth(fetching) +
                                                        fourth(starting)));
  };

  const bool has_parts = cut.parts.count > 1;
  const double chunk =
      (has_parts ? 1050 : load.epilogue) + (cut.turned ? 175 : 0) - (cut.packs ? 400 : 0);
  constexpr double crowding = 1.27;  // When both groups are at work.
  const auto tile = [&](const Ring& wide) {
    return loop(wide) + (cut.alternate ? 1 : crowding) * chunk * wide.tile_lines / chunk_columns;
  };
  const Ring& wide = cut.rings[1];
  const double wave = cut.alternate ? std::max(loop(wide), crowding * tile(wide) / 2) : tile(wide);
  const double all = (waves - 1) * wave + tile(cut.tail_tiles > 0 ? cut.tail : wide);
  const double joining = has_parts ? 11800 + cut.parts.count * load.outputs / 400 : 0;
  return rounds * (all + (cut.cluster() > 1 ? 7100 : 4000)) + load.siblings * joining;
}

}  // namespace

std::optional<HopperTiling> choose_hopper_tiling(const Facts& facts,
                                                 const ContractionProblem& problem,
                                                 const Product& product, const TileChain& chain) {
  const bool has_usual_chain = chain.usual.has_value();
  const Load load = load_of(problem, product, has_usual_chain);
  const std::int64_t affordable = most_parts(problem, product);
  std::optional<HopperTiling> best;
  double least = std::numeric_limits<double>::infinity();
  const auto weigh = [&](const BoxedProduct& boxed, const HopperCut& cut) {
    const double time = estimate(facts, load, boxed, cut);
    if (time < least) best = HopperTiling{boxed, cut, {}};
    least = std::min(least, time);
  };
  const auto consider = [&](const BoxedProduct& boxed, HopperCut cut) {
    if (!lay_out(facts, boxed, cut)) return;
    const double tiles = load.batches * cut.tiles[0] * cut.tiles[1];
    if (tiles > index_limit) return;
    const auto filling = static_cast<std::int64_t>(facts.multiprocessors / (tiles * cut.cluster()));
    const std::int64_t most = std::min({filling, affordable, boxed.steps / 4});
    for (int split = 0; split < (most > 1 ? 2 : 1); ++split) {
      cut.parts = cut_into_parts(boxed.steps, split == 0 ? 1 : most,
                                 boxed.sides[0].reuse * boxed.sides[1].reuse);
      const bool is_whole = cut.parts.count == 1;
      cut.packs = is_whole && may_pack(product, chain, boxed.sides[cut.turned ? 0 : 1].lines);
      weigh(boxed, cut);
      if (!is_whole || load.batches > 1) continue;
      if (const auto tailed = with_tail(facts, boxed, cut)) weigh(boxed, *tailed);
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
  if (best && best->cut.packs && !best->cut.turned) best->dst = boxes_of_dst(chain, best->boxed);
  return best;
}

}  // namespace treadle::detail::gpu::tensor
