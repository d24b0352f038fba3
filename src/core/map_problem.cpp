#include "core/map_problem.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <utility>

namespace treadle::detail {
namespace {

/// For each axis, the rising sizes of the blocks that any tensor has on it, after a leading 1.
/// A position is then a number whose digits have these weights, and every tensor is strided in
/// each digit.
using Weights = std::array<std::vector<std::int64_t>, max_rank>;

/// `count` units of weight number `level`, from `start` on.
struct Piece {
  std::int64_t start;
  int level;
  std::int64_t count;
};

void add_weight(std::vector<std::int64_t>& known, std::int64_t weight) {
  const auto place = std::ranges::lower_bound(known, weight);
  if (place == known.end() || *place != weight) known.insert(place, weight);
}

void add_weights(const TensorDesc& desc, const Dims& dims, Weights& weights) {
  std::array<std::int64_t, max_rank> weight{};
  weight.fill(1);
  for (auto block = desc.blocks().rbegin(); block != desc.blocks().rend(); ++block) {
    if (desc.dims()[block->axis] != dims[block->axis]) continue;
    add_weight(weights[block->axis], weight[block->axis] *= block->size);
  }
}

const char* find_obstacle(const Weights& weights) {
  int blocks = 0;
  for (const auto& axis : weights) {
    for (std::size_t i = 1; i < axis.size(); ++i, ++blocks) {
      if (axis[i] % axis[i - 1] != 0) return "the tensors' block sizes don't divide each other";
    }
  }
  return blocks > max_blocks ? "the tensors have too many different blocks" : nullptr;
}

/// The largest piece that starts at `start` and ends by `end`.
Piece next_piece(std::span<const std::int64_t> weights, std::int64_t start, std::int64_t end) {
  int level = static_cast<int>(weights.size()) - 1;
  while (start % weights[level] != 0 || weights[level] > end - start) --level;
  if (level + 1 < std::ssize(weights)) {
    end = std::min(end, start - start % weights[level + 1] + weights[level + 1]);
  }
  return {start, level, (end - start) / weights[level]};
}

/// Calls `emit(corner, loops)` for boxes that cover `from` to `to`.
template <class Emit>
void cover(const Weights& weights, const Dims& from, const Dims& to, int axis, Dims& corner,
           std::vector<Loop>& loops, const Emit& emit) {
  if (axis == from.size()) return emit(corner, loops);
  const std::size_t outer_loops = loops.size();
  const auto& weight = weights[axis];
  for (std::int64_t start = from[axis]; start < to[axis];) {
    const Piece piece = next_piece(weight, start, to[axis]);
    corner[axis] = start;
    for (int i = 0; i < piece.level; ++i) {
      loops.push_back({axis, weight[i], weight[i + 1] / weight[i]});
    }
    loops.push_back({axis, weight[piece.level], piece.count});
    cover(weights, from, to, axis + 1, corner, loops, emit);
    loops.resize(outer_loops);
    start += piece.count * weight[piece.level];
  }
}

/// `zeros` is for the padding.
void add_passes(const MapProblem& problem, const Weights& weights, const Dims& from, const Dims& to,
                bool zeros, std::vector<Program>& passes) {
  const TensorDesc& dst = problem.tensors[problem.dst].desc;
  const auto stride = [&](const Loop& loop) {
    if (loop.size == 1) return std::int64_t{0};
    Dims position = from;
    for (int axis = 0; axis < from.size(); ++axis) position[axis] = 0;
    position[loop.axis] = loop.weight;
    return std::abs(dst.offset(position));
  };
  Dims corner = from;
  std::vector<Loop> loops;
  cover(weights, from, to, 0, corner, loops, [&](const Dims& start, std::vector<Loop> sorted) {
    std::ranges::sort(sorted, {}, stride);
    passes.push_back(zeros ? address(problem.tensors, problem.dst, {Step{}}, start, sorted)
                           : address(problem.tensors, problem.dst, problem.chain, start, sorted,
                                     problem.conversion, problem.seed, problem.shuffle));
  });
}

bool is_arithmetic(const Step& step) {
  if (step.action == Action::gradient || step.action == Action::gradient_from_dst) return false;
  using enum EltwiseAlg;
  constexpr std::array simple{abs, clip, clip_v2, linear, relu, round, square};
  return step.action != Action::eltwise || std::ranges::count(simple, step.eltwise) > 0;
}

bool is_whole(const Step& step) {
  // 4096 inputs of 32 bits, each with such a factor, fit in 64 bits.
  const bool clips = step.eltwise == EltwiseAlg::clip || step.eltwise == EltwiseAlg::clip_v2;
  const float limit = clips ? 0x1p62F : 0x1p16F;
  const auto small = [&](float x) { return std::abs(x) <= limit && x == std::trunc(x); };
  return small(step.alpha) && small(step.beta) && step.binary != BinaryAlg::div &&
         (!step.has_operand() || is_integer(step.operand.type));
}

bool is_lone_load(const Chain& chain) {
  return chain.size() == 1 && chain[0].action == Action::load && chain[0].alpha == 1;
}

Arithmetic choose_arithmetic(const MapProblem& problem, DType dst) {
  const auto reads = [&](DType type) {
    return std::ranges::any_of(problem.chain, [&](const Step& step) {
      return step.has_operand() && step.operand.type == type;
    });
  };
  if (dst == DType::f64 || reads(DType::f64)) return Arithmetic::f64;
  // Bytes leave the whole numbers of f32 only with the help of a large factor.
  const auto magnifies = [](const Step& step) {
    return std::abs(step.alpha) > 16 || std::abs(step.beta) > 16;
  };
  const bool large =
      reads(DType::s32) || (dst == DType::s32 && (reads(DType::s8) || reads(DType::u8)) &&
                            std::ranges::any_of(problem.chain, magnifies));
  if (!problem.exact || !large || !std::ranges::all_of(problem.chain, is_arithmetic)) {
    return Arithmetic::f32;
  }
  if (is_lone_load(problem.chain)) {
    // Reading s32 as f32 rounds to nearest, and only beyond 2^24, where the small types overflow.
    const bool rounds_twice = dst == DType::bf16;
    const bool rounds_wrongly = dst == DType::f32 && !problem.conversion.is_default();
    if (!rounds_twice && !rounds_wrongly) return Arithmetic::f32;
  }
  return std::ranges::all_of(problem.chain, is_whole) ? Arithmetic::integer
                                                      : Arithmetic::prefer_f64;
}

/// A type of the same size whose every bit pattern survives the kernels' registers.
DType carrier(DType type) {
  switch (size_of(type)) {
    case 1: return DType::u8;
    case 2: return DType::bf16;
    case 4: return DType::f32;
    default: return DType::f64;
  }
}

/// `origin` is all zeros.
std::optional<LastBlocks> find_last_blocks(const MapProblem& problem, const Weights& weights,
                                           const Dims& origin) {
  const TensorDesc& dst = problem.tensors[problem.dst].desc;
  if (dst.blocks().empty() || !is_lone_load(problem.chain) || !problem.conversion.is_default() ||
      problem.shuffle.axis >= 0) {
    return {};
  }
  const auto [axis, size] = dst.blocks().back();
  const auto filled = static_cast<int>(dst.dims()[axis] % size);
  Dims from = origin;
  Dims to = dst.dims();
  from[axis] = to[axis] - filled;
  to[axis] = from[axis] + size;
  // The stride of an axis of size 1 may be anything, and the pass multiplies it by the block's
  // size.
  const std::int64_t stride = problem.tensors[problem.chain[0].operand.slot].desc.strides()[axis];
  const bool overflows = stride > max_tensor_bytes / size || stride < -max_tensor_bytes / size;
  if (filled == 0 || weights[axis].size() != 2 || to != dst.padded_dims() || overflows) return {};
  std::vector<Program> passes;
  add_passes(problem, weights, from, to, false, passes);
  if (passes.size() != 1) return {};
  return LastBlocks{std::move(passes[0]), size, filled};
}

}  // namespace

MapProblem::MapProblem(std::span<const Argument> tensors, int dst, Chain chain, bool exact,
                       Conversion conversion, int seed, AxisShuffle shuffle)
    : tensors(tensors),
      dst(dst),
      chain(std::move(chain)),
      exact(exact),
      conversion(conversion),
      seed(seed),
      shuffle(shuffle) {
  const TensorDesc& target = tensors[dst].desc;
  arithmetic = choose_arithmetic(*this, target.dtype());
  if (target.elements() == 0) return;

  Weights weights;
  Dims from = target.dims();
  for (int axis = 0; axis < target.rank(); ++axis) {
    weights[axis] = {1};
    from[axis] = 0;
  }
  add_weights(target, target.dims(), weights);
  for (const Step& step : this->chain) {
    if (step.has_operand()) add_weights(tensors[step.operand.slot].desc, target.dims(), weights);
  }
  if (shuffle.axis >= 0 && shuffle.groups > 1 && shuffle.groups < target.dims()[shuffle.axis]) {
    add_weight(weights[shuffle.axis], shuffle.groups);
    const auto blocks = tensors[this->chain[0].operand.slot].desc.blocks();
    if (std::ranges::count(blocks, shuffle.axis, &Block::axis) > 0) {
      obstacle = "the source has blocks on the shuffled axis";
      return;
    }
  } else {
    this->shuffle = {};
  }
  obstacle = find_obstacle(weights);
  if (obstacle != nullptr) return;

  add_passes(*this, weights, from, target.dims(), false, passes);
  last_blocks = find_last_blocks(*this, weights, from);
  const bool clamps = conversion.overflow == Overflow::saturate && !is_integer(target.dtype());
  if (is_lone_load(this->chain) && this->chain[0].operand.type == target.dtype() && !clamps) {
    const auto keep_bits = [&](Program& pass) {
      pass.dst.type = pass.steps[0].operand.type = carrier(target.dtype());
      pass.conversion = {.keep_bits = true};
    };
    std::ranges::for_each(passes, keep_bits);
    if (last_blocks) keep_bits(last_blocks->pass);
  }

  const Dims padded = target.padded_dims();
  Dims to = target.dims();
  for (int axis = 0; axis < target.rank(); ++axis) {
    if (padded[axis] == to[axis]) continue;
    from[axis] = std::exchange(to[axis], padded[axis]);
    add_passes(*this, weights, from, to, true, passes);
    from[axis] = 0;
  }
}

}  // namespace treadle::detail
