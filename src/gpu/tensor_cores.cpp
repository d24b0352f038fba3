#include "gpu/tensor_cores.hpp"

#include <algorithm>
#include <limits>

namespace treadle::detail::gpu::tensor {
namespace {

/// Whether a unit's worth of steps along `axes` stays in one aligned run of the factor `in`.
bool has_units(std::span<const Extent> axes, std::int64_t Extent::* in, int per_unit) {
  const bool is_one_run = count(axes) == axes[0].size;
  return axes[0].*in == 1 && axes[0].position == 0 && (is_one_run || axes[0].size % per_unit == 0);
}

Fetch fetch_of(const Product& product, const Access& factor, std::span<const Extent> lines,
               std::int64_t Extent::* in) {
  const int size = size_of(factor.type);
  const int per_unit = unit_bytes / size;
  const auto are_aligned = [&](std::span<const Extent> axes) {
    return std::ranges::all_of(
        axes, [&](const Extent& axis) { return axis.size == 1 || axis.*in % per_unit == 0; });
  };
  const std::span<const Extent> terms = product.terms;
  if (!are_aligned(product.batch) || factor.offset % per_unit != 0) return Fetch::elements;
  if (has_units(terms, in, per_unit) && are_aligned(terms.subspan(1)) && are_aligned(lines)) {
    return Fetch::units_of_terms;
  }
  // Only 16-bit elements can be transposed on their way out of local memory.
  const bool along_lines = size == 2 && has_units(lines, in, per_unit) &&
                           are_aligned(lines.subspan(1)) && are_aligned(terms);
  return along_lines ? Fetch::units_of_lines : Fetch::elements;
}

}  // namespace

std::optional<Operands> operands_of(DType first, DType second, MathMode math) {
  const auto of_pair = [&](Operands base, DType low, DType high) -> std::optional<Operands> {
    if (second != low && second != high) return std::nullopt;
    return static_cast<Operands>(static_cast<int>(base) + (first == high ? 2 : 0) +
                                 (second == high ? 1 : 0));
  };
  if (first == DType::s8 || first == DType::u8)
    return of_pair(Operands::s8_s8, DType::s8, DType::u8);
  if (first == DType::e4m3 || first == DType::e5m2) {
    return of_pair(Operands::e4m3_e4m3, DType::e4m3, DType::e5m2);
  }
  if (first != second) return std::nullopt;
  if (first == DType::bf16) return Operands::bf16;
  if (first == DType::f16) return Operands::f16;
  if (first == DType::f32 && math != MathMode::strict) return Operands::tf32;
  return std::nullopt;
}

Operands operands_of(const ContractionProblem& problem, const Product& product) {
  const bool swapped = is_swapped(product);
  return operands_of((swapped ? product.b : product.a).type, (swapped ? product.a : product.b).type,
                     problem.math)
      .value_or(Operands::bf16);
}

const char* tensor_obstacle(const ContractionProblem& problem, const Product& product) {
  if (!operands_of(product.a.type, product.b.type, problem.math)) {
    return product.a.type == DType::f32 && product.b.type == DType::f32
               ? strict_f32
               : "tensor cores don't multiply these two types";
  }
  if (problem.a.zero_point >= 0 || problem.b.zero_point >= 0) return "a factor has a zero point";
  const std::int64_t rows = count(product.rows);
  const std::int64_t columns = product.columns.size;
  if (problem.is_depthwise() || (count(product.batch) > 1 && rows * columns < 64) ||
      (problem.groups > 1 && columns < 4)) {
    return "its tiles would be nearly empty";
  }
  const std::int64_t tiles =
      count(product.batch) * divide_up(rows, chunk_rows) * divide_up(columns, chunk_columns);
  if (std::max({rows, columns, count(product.terms), tiles}) > index_limit) {
    return "it has 2^31 rows, columns or terms";
  }
  return nullptr;
}

Parts cut_into_parts(std::int64_t steps, std::int64_t wanted, int unit) {
  if (wanted <= 1 || steps <= unit) return {1, static_cast<int>(steps)};
  const std::int64_t each = divide_up(divide_up(steps, wanted), unit) * unit;
  return {static_cast<int>(divide_up(steps, each)), static_cast<int>(each)};
}

std::int64_t most_parts(const ContractionProblem& problem, const Product& product) {
  // The kernel that joins parts has only floats, and a short chain.
  if (problem.is_integer() || problem.chain.size() > gemm::most_steps) return 1;
  std::int64_t bytes = 0;
  for (const Access& access : {product.a, product.b, product.dst}) {
    bytes += problem.desc(access.slot).elements() * size_of(access.type);
  }
  const std::int64_t outputs = count(product.batch) * count(product.rows) * product.columns.size;
  return std::max<std::int64_t>(bytes / outputs / std::int64_t{sizeof(float)}, 1);
}

MmaTiling choose_mma_tiling(const Facts& facts, const ContractionProblem& problem,
                            const Product& product) {
  std::array lines{count(product.rows), product.columns.size};
  if (is_swapped(product)) std::swap(lines[0], lines[1]);
  MmaTiling best;
  std::int64_t fewest = std::numeric_limits<std::int64_t>::max();
  // The square tile copies least, so it wins a tie.
  for (const std::array warps : {std::array{2, 2}, std::array{4, 1}, std::array{1, 4}}) {
    const std::int64_t tiles = count(product.batch) * divide_up(lines[0], warps[0] * warp_lines) *
                               divide_up(lines[1], warps[1] * warp_lines);
    if (tiles * 9 / 8 < fewest) {
      fewest = tiles;
      best.warps = warps;
    }
  }
  // A multiprocessor holds two work-groups, and a part must be worth the launch that joins them.
  const std::int64_t steps =
      divide_up(count(product.terms) * size_of(product.a.type), mma_step_bytes);
  best.parts = cut_into_parts(steps, std::min({2 * facts.multiprocessors / fewest, steps / 12,
                                               most_parts(problem, product)}));
  return best;
}

Fetch fetch_of_a(const Product& product) {
  return fetch_of(product, product.a, product.rows, &Extent::a);
}

Fetch fetch_of_b(const Product& product) {
  // The positions of terms are a's.
  Product own = product;
  for (Extent& axis : own.terms) axis.position = 0;
  return fetch_of(own, product.b, std::span(&product.columns, 1), &Extent::b);
}

}  // namespace treadle::detail::gpu::tensor
