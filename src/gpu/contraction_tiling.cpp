#include "gpu/contraction_tiling.hpp"

#include <algorithm>
#include <bit>
#include <limits>

namespace treadle::detail::gpu::gemm {
namespace {

std::int64_t outputs_of(const Product& product) {
  return count(product.batch) * count(product.rows) * product.columns.size;
}

Split split_into(std::int64_t terms, std::int64_t parts, std::int64_t unit) {
  if (parts <= 1) return {1, terms};
  const std::int64_t each = divide_up(divide_up(terms, parts), unit) * unit;
  return {divide_up(terms, each), each};
}

/// The most parts whose sums take no more room than the factors do.
std::int64_t affordable_parts(const Product& product) {
  const double rows = count(product.rows);
  const double columns = product.columns.size;
  // A window reads each element of a for many taps.
  const double taps = count(std::span(product.terms).subspan(1));
  const bool is_patch = product.bounds.guards != 0 && product.terms[0].position == 0;
  const double a_rows = product.bounds.guards == 0 ? rows
                        : is_patch                 ? rows / taps
                                                   : product.rows[0].size;
  const double bytes =
      (a_rows * size_of(product.a.type) + columns * size_of(product.b.type)) * count(product.terms);
  return static_cast<std::int64_t>(std::min(bytes / (rows * columns * sizeof(float)), 256.0));
}

}  // namespace

Tiling choose_tiling(const DeviceFacts& facts, const Product& product, bool integers) {
  const std::int64_t rows = count(product.rows);
  const std::int64_t terms = count(product.terms);
  const std::int64_t most_parts = integers ? 1 : std::min(affordable_parts(product), terms / 128);
  Tiling best;
  double least = std::numeric_limits<double>::infinity();
  for (int number = 0; number < (integers ? 1 : std::ssize(tile_shapes)); ++number) {
    const TileShape& shape = tile_shapes[number];
    if (number > 0 && shape.local_bytes() > facts.local_bytes) continue;
    const std::int64_t tiles = count(product.batch) * divide_up(rows, shape.rows) *
                               divide_up(product.columns.size, shape.columns);
    const double area = shape.rows * shape.columns;
    for (std::int64_t parts = 1; parts == 1 || parts <= most_parts; parts += 1 + parts / 8) {
      const Split split = split_into(terms, parts, tile_depth);
      // Times are in those of one multiplication on a multiprocessor. Work-groups run in whole
      // waves, one alone can't hide its waits, and a tile's start and end cost dozens of terms.
      const std::int64_t groups = tiles * split.parts;
      const int waves = divide_up(groups, facts.multiprocessors * shape.resident);
      const double busy = waves > 1
                              ? waves * shape.resident
                              : std::max<double>(divide_up(groups, facts.multiprocessors), 1.3);
      const double joining =
          parts == 1 ? 0 : 6e5 + 40.0 * parts * outputs_of(product) / facts.multiprocessors;
      const double time = busy * area * (split.terms + 48) / shape.efficiency + joining;
      if (time < least) best = {number, split, outputs_of(product) / (tiles * area)};
      least = std::min(least, time);
      if (waves > 4) break;
    }
  }
  return best;
}

Spreading choose_spreading(const DeviceFacts& facts, const Product& product, bool integers) {
  const std::int64_t terms = count(product.terms);
  const std::int64_t outputs = outputs_of(product);
  Spreading spreading;
  const bool groups_inner =
      product.batch.size() == 1 && product.batch[0].size > 1 &&
      product.batch[0].a == count(std::span(product.terms).first(1)) * product.terms[0].a;
  spreading.order = groups_inner || (product.batch.size() == 1 && product.batch[0].a == 1)
                        ? Along::batch
                        : product.along();
  spreading.terms_inner = product.terms[0].a == 1 && product.terms[0].size > 4 && terms >= 128;
  const auto fitting =
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(outputs, quad, usual_threads));
  spreading.spread = spreading.terms_inner ? 32
                     : terms >= 1024       ? std::max(usual_threads / static_cast<int>(fitting), 8)
                                           : 1;
  const std::int64_t groups = divide_up(outputs, usual_threads / spreading.spread);
  const std::int64_t parts =
      std::min({8 * facts.multiprocessors / groups, terms / 512, affordable_parts(product)});
  spreading.split = split_into(terms, integers ? 1 : parts, usual_threads);
  return spreading;
}

std::optional<Strips> choose_strips(const DeviceFacts& facts, const Product& product) {
  constexpr int most_taps = 96;        // Their weights fit every device's local memory.
  constexpr int most_count = 1 << 29;  // Pixels, and steps along a line, have 32 bits.
  Strips strips;
  std::ranges::copy_if(product.terms, strips.taps.begin(),
                       [](const Extent& axis) { return axis.size != 1; });
  const Extent& group = product.batch[0];
  const Extent& tap = strips.taps[0];
  const Extent& pixel = product.rows[0];
  strips.stride = pixel.a == tap.a ? 1 : 2;
  const auto is_aligned = [](const Extent& axis) { return (axis.a | axis.dst) % quad == 0; };
  const bool fits =
      product.a.type <= DType::f16 && product.b.type <= DType::f16 &&
      (product.dst.type == product.a.type || product.dst.type == DType::f32) && group.a == 1 &&
      group.dst == 1 && group.size % quad == 0 &&
      std::max({count(product.rows), std::abs(tap.a), std::abs(pixel.dst)}) < most_count &&
      (tap.size == 3 || tap.size == 5 || tap.size == 7) && count(strips.taps) <= most_taps &&
      pixel.a == strips.stride * tap.a && pixel.position == strips.stride * tap.position &&
      std::ranges::all_of(product.rows, is_aligned) && std::ranges::all_of(strips.taps, is_aligned);
  if (!fits) return std::nullopt;
  const std::int64_t quads = group.size / quad;
  // Each work-group copies its channels' weights. With few channels it covers several lines of
  // pixels, which find each other's elements in the first-level cache.
  constexpr int most_quads = 16;
  strips.quads = static_cast<int>(divide_up(quads, divide_up(quads, most_quads)));
  // All rounds share that copy, so there are as many as leave one wave of work-groups.
  const std::int64_t all =
      count(product.rows) / pixel.size * divide_up(pixel.size, strip_width(strips.stride));
  const int wave = facts.multiprocessors * depthwise_resident(tap.size, size_of(product.a.type));
  const std::int64_t batches = std::max<std::int64_t>(wave / divide_up(quads, strips.quads), 1);
  strips.rounds =
      static_cast<int>(divide_up(divide_up(all, usual_threads / strips.quads), batches));
  return strips;
}

std::optional<BiasAndClamp> find_bias_and_clamp(const ContractionProblem& problem) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  BiasAndClamp chain{{}, -infinity, infinity};
  std::span<const Step> rest = problem.chain;
  if (!rest.empty() && rest[0].action == Action::binary && rest[0].binary == BinaryAlg::add) {
    const TensorDesc& bias = problem.desc(rest[0].operand.slot);
    if (bias.dtype() > DType::f16 || bias.elements() != problem.groups ||
        bias.dims()[1] != problem.groups || bias.strides()[1] != 1) {
      return std::nullopt;
    }
    chain.bias = rest[0].operand;
    rest = rest.subspan(1);
  }
  if (rest.empty()) return chain;
  const Step& step = rest[0];
  if (rest.size() > 1 || step.action != Action::eltwise) return std::nullopt;
  if (step.eltwise == EltwiseAlg::relu && step.alpha == 0) return {{chain.bias, 0, infinity}};
  if (step.eltwise != EltwiseAlg::clip && step.eltwise != EltwiseAlg::clip_v2) return std::nullopt;
  return {{chain.bias, step.alpha, step.beta}};
}

int share_axes(std::vector<Axis>& table, std::span<const Axis> axes) {
  const auto first = std::ranges::search(table, axes).begin() - table.begin();
  if (first == std::ssize(table)) table.insert(table.end(), axes.begin(), axes.end());
  return static_cast<int>(first);
}

std::optional<Program> compact_epilogue(const ContractionProblem& problem, const Product& product,
                                        Along order) {
  Program program = product.epilogue(problem, order);
  std::vector<Axis> axes;
  const auto share = [&](Access& access) {
    access.first_axis = share_axes(axes, program.axes_of(access));
  };
  share(program.dst);
  for (Step& step : program.steps) {
    if (step.has_operand()) share(step.operand);
  }
  program.axes = std::move(axes);
  if (program.steps.size() > most_steps || program.axes.size() > most_axes) return std::nullopt;
  return program;
}

}  // namespace treadle::detail::gpu::gemm
