#include "core/product.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <optional>

namespace treadle::detail {
namespace {

using Form = ContractionProblem::Form;

/// Along an axis that the tensor lacks, 1.
std::int64_t size_at(const TensorDesc& desc, int axis) {
  return axis < desc.rank() ? desc.dims()[axis] : 1;
}

/// The distance that `steps` along an axis cover: 0 if that leaves the tensor, as it does where the
/// tensor broadcasts. In a blocked tensor they must be whole blocks.
std::int64_t distance(const TensorDesc& desc, int axis, std::int64_t steps = 1) {
  if (size_at(desc, axis) <= steps || desc.elements() == 0) return 0;
  for (const Block& block : desc.blocks()) steps /= block.axis == axis ? block.size : 1;
  return steps * desc.strides()[axis];
}

/// Nothing if the weights' blocks are not those of a `Packing`.
std::optional<Packing> packing_of(const ContractionProblem& problem) {
  const auto axes = problem.weight_axes();
  const TensorDesc& desc = problem.desc(problem.b.slot);
  const auto blocks = desc.blocks();
  if (blocks.empty()) return Packing{};
  if (problem.form == Form::weights || blocks.size() > 2 || blocks[0].axis != axes.other ||
      (blocks.size() == 2 && blocks[1].axis != axes.a)) {
    return std::nullopt;
  }
  const Packing packing{blocks[0].size, blocks.size() == 2 ? blocks[1].size : 1};
  const bool adjoin = desc.dims()[axes.a] <= packing.terms ||
                      desc.strides()[axes.a] == std::int64_t{packing.columns} * packing.terms;
  const std::int64_t unit = problem.swapped ? packing.terms : packing.columns;
  const bool cuts_groups =
      problem.groups > 1 && axes.group < 0 && desc.dims()[0] / problem.groups % unit != 0;
  return adjoin && !cuts_groups ? std::optional(packing) : std::nullopt;
}

/// Merges axes, and drops those of size 1. With `keep_first` the first stays the innermost.
void merge(std::span<Extent> axes, bool keep_first) {
  const bool empty = count(axes) == 0;
  std::size_t used = 0;
  for (Extent& source : axes) {
    const Extent axis = std::exchange(source, {});
    if (empty || (axis.size == 1 && !(keep_first && used == 0))) continue;
    Extent* last = used > 0 ? &axes[used - 1] : nullptr;
    if (last != nullptr && (last->position | axis.position) == 0 &&
        axis.a == last->size * last->a && axis.b == last->size * last->b &&
        axis.dst == last->size * last->dst) {
      last->size *= axis.size;
    } else {
      axes[used++] = axis;
    }
  }
  if (empty) axes[0].size = 0;
}

Product start(const ContractionProblem& problem, int a, int b, int dst) {
  const auto access = [&](int slot) {
    return slot < 0 ? Access{} : Access{.slot = slot, .type = problem.desc(slot).dtype()};
  };
  Product product{};
  product.a = access(a);
  product.b = access(b);
  product.dst = access(dst);
  product.corner = problem.desc(dst).dims();
  for (int axis = 0; axis < product.corner.size(); ++axis) product.corner[axis] = 0;
  return product;
}

/// Fills in b's side of the columns and of the innermost terms.
void read_weights(const ContractionProblem& problem, Product& product) {
  const auto axes = problem.weight_axes();
  const TensorDesc& b = problem.desc(problem.b.slot);
  product.packing = packing_of(problem).value_or(Packing{});
  const int panel = product.packing.columns;
  product.columns.b = distance(b, axes.other, std::max(panel, 1));
  product.terms[0].b = panel > 0 ? panel : distance(b, axes.a);
}

Product lower_matmul(const ContractionProblem& problem) {
  const TensorDesc& a = problem.desc(problem.a.slot);
  const TensorDesc& b = problem.desc(problem.b.slot);
  const TensorDesc& dst = problem.desc(problem.dst);
  const int m = dst.rank() - 2;
  const int n = m + 1;
  Product product = start(problem, problem.a.slot, problem.b.slot, problem.dst);
  product.terms[0] = {.size = a.dims()[n], .a = distance(a, n)};
  product.columns = {.size = dst.dims()[n], .dst = distance(dst, n)};
  product.column_loop = {n, 1, dst.dims()[n]};
  read_weights(problem, product);
  for (int axis = m; axis >= 0; --axis) {
    const Extent extent{dst.dims()[axis], distance(a, axis), axis < m ? distance(b, axis) : 0,
                        distance(dst, axis)};
    if (extent.size == 1) continue;
    // Matrices that meet the same weights are more rows.
    if (extent.b == 0 && product.row_loops.size() < product.rows.size()) {
      product.rows[product.row_loops.size()] = extent;
      product.row_loops.push_back({axis, 1, extent.size});
    } else {
      product.batch.push_back(extent);
      product.batch_loops.push_back({axis, 1, extent.size});
    }
  }
  merge(product.rows, false);
  if (!product.batch.empty()) merge(product.batch, false);
  std::erase_if(product.batch, [](const Extent& axis) { return axis.size == 1; });
  return product;
}

/// The number whose product with `value` leaves 1 when divided by `modulus`. The two have no common
/// factor.
std::int64_t inverse_of(std::int64_t value, std::int64_t modulus) {
  return value <= 1 ? 1 : (1 + modulus * (value - inverse_of(modulus % value, value))) / value;
}

std::vector<Phase> phases_of(Form form, const Slide& slide, std::int64_t pixels,
                             std::int64_t taps) {
  const auto [stride, dilation, padding] = slide;
  if (form != Form::scatter) return {{pixels, taps, -padding, stride, dilation}};
  const std::int64_t common = std::gcd(stride, dilation);
  const std::int64_t period = stride / common;
  const std::int64_t inverse = inverse_of(dilation / common % period, period);
  std::vector<Phase> phases;
  for (std::int64_t rest = 0; rest < std::min(stride, pixels); ++rest) {
    Phase phase{(pixels - rest + stride - 1) / stride, 0, 0, 1, dilation / common, rest, stride};
    // The taps that meet the phase lie a period apart. They go from the last back, so that the
    // position rises.
    const std::int64_t lowest = ((rest + padding) / common % period + period) * inverse % period;
    if ((rest + padding) % common == 0 && lowest < taps) {
      phase.taps = (taps - 1 - lowest) / period + 1;
      phase.first_tap = lowest + (phase.taps - 1) * period;
      phase.first = (rest + padding - phase.first_tap * dilation) / stride;
      phase.tap_period = -period;
    }
    phases.push_back(phase);
  }
  return phases;
}

/// Gives an axis of `size` a field of the position if it needs one, and returns a step along it.
Position add_field(Product& product, const Phase& phase, std::int64_t size) {
  const std::int64_t last =
      phase.first + (phase.pixels - 1) * phase.pixel_step + (phase.taps - 1) * phase.tap_step;
  if (phase.taps == 0 || phase.pixels == 0 || (phase.first >= 0 && last < size)) return 0;
  const Position unit = Position{1} << std::bit_width(product.bounds.guards);
  const Position zero = std::bit_ceil<Position>(std::max({size, size - phase.first, last + 1}));
  product.origin += (zero + phase.first) * unit;
  product.bounds.guards += zero * unit;
  product.bounds.sizes += size * unit;
  return unit;
}

/// `phases` has one for each spatial axis.
Product lower_window(const ContractionProblem& problem, std::span<const Phase> phases) {
  const bool of_weights = problem.form == Form::weights;
  const auto axes = problem.weight_axes();
  const TensorDesc& a = problem.desc(problem.a.slot);
  const TensorDesc& other = problem.desc(of_weights ? problem.b.slot : problem.dst);
  const TensorDesc& weights = problem.desc(axes.slot);
  const std::int64_t inner = problem.a_channels();
  const std::int64_t outer = problem.other_channels();
  const auto in_other = of_weights ? &Extent::b : &Extent::dst;
  const auto in_weights = of_weights ? &Extent::dst : &Extent::b;

  Product product = start(problem, problem.a.slot, problem.b.slot, problem.dst);
  Extents& pixels = of_weights ? product.terms : product.rows;
  Extents& patch = of_weights ? product.rows : product.terms;
  const std::int64_t group_step = axes.group < 0 ? weights.dims()[0] / problem.groups : 1;
  Extent group{problem.groups, distance(a, 1, inner)};
  group.*in_other = distance(other, 1, outer);
  group.*in_weights = distance(weights, 0, group_step);
  product.batch = {group};
  product.batch_loops = {of_weights ? Loop{0, group_step, group.size} : Loop{1, outer, group.size}};
  product.columns.size = outer;
  product.columns.*in_other = distance(other, 1);
  product.column_loop = {of_weights ? axes.other : 1, 1, outer};
  patch[0] = {inner, distance(a, 1)};
  pixels[3] = {a.dims()[0], distance(a, 0)};
  pixels[3].*in_other = distance(other, 0);
  if (of_weights) {
    product.columns.dst = distance(weights, axes.other);
    patch[0].dst = distance(weights, axes.a);
    product.row_loops.push_back({axes.a, 1, inner});
  } else {
    read_weights(problem, product);
  }

  for (int i = 0; i < std::ssize(phases); ++i) {
    const int space = static_cast<int>(phases.size()) - 1 - i;
    const Phase& phase = phases[space];
    const int axis = 2 + space;
    const int tap_axis = axes.first_tap + space;
    const Position unit = add_field(product, phase, size_at(a, axis));
    const std::int64_t a_stride = distance(a, axis);
    pixels[i] = {phase.pixels, phase.pixel_step * a_stride, 0, 0, phase.pixel_step * unit};
    pixels[i].*in_other = distance(other, axis, phase.pixel_period);
    patch[i + 1] = {phase.taps, phase.tap_step * a_stride, 0, 0, phase.tap_step * unit};
    patch[i + 1].*in_weights = phase.tap_period * distance(weights, tap_axis);
    product.a.offset += phase.first * a_stride;
    if (of_weights) {
      product.row_loops.push_back({tap_axis, 1, phase.taps});
    } else if (axis < other.rank()) {
      product.dst.offset += phase.first_pixel * distance(other, axis);
      product.corner[axis] = phase.first_pixel;
      product.row_loops.push_back({axis, phase.pixel_period, phase.pixels});
    }
    product.b.offset += phase.first_tap * distance(weights, tap_axis);
  }
  if (!of_weights) product.row_loops.push_back({0, 1, a.dims()[0]});
  product.phases.assign(phases.rbegin(), phases.rend());

  const bool is_packed = product.packing.columns > 0;
  if (product.bounds.guards == 0 && !is_packed) {
    std::ranges::sort(product.terms, {}, [](const Extent& axis) { return std::abs(axis.a); });
  }
  merge(pixels, false);
  merge(patch, is_packed || product.bounds.guards != 0);
  return product;
}

Product lower_sums(const ContractionProblem& problem) {
  const TensorDesc& a = problem.desc(problem.summed);
  Product product = start(problem, problem.summed, -1, problem.sums);
  product.rows[0] = {a.dims()[1], distance(a, 1), 0, distance(problem.desc(problem.sums), 0)};
  product.row_loops = {{0, 1, a.dims()[1]}};
  for (int i = 0; i + 1 < a.rank(); ++i) {
    const int axis = i + 2 < a.rank() ? a.rank() - 1 - i : 0;
    product.terms[i] = {a.dims()[axis], distance(a, axis)};
  }
  merge(product.terms, false);
  return product;
}

}  // namespace

std::int64_t count(std::span<const Extent> axes) {
  std::int64_t product = 1;
  if (std::ranges::count(axes, 0, &Extent::size) > 0) return 0;
  for (const Extent& axis : axes) product *= axis.size;
  return product;
}

Extent offsets(std::span<const Extent> axes, std::int64_t index) {
  Extent sum;
  for (const Extent& axis : axes) {
    const std::int64_t outer = index < axis.size ? 0 : index / axis.size;
    const std::int64_t steps = index - outer * axis.size;
    if (&axis == axes.data()) sum.size = axis.size - steps;
    sum.a += steps * axis.a;
    sum.b += steps * axis.b;
    sum.dst += steps * axis.dst;
    sum.position += steps * axis.position;
    index = outer;
  }
  return sum;
}

Along Product::along() const {
  const bool by_rows = columns.size == 1 || std::abs(rows[0].dst) < std::abs(columns.dst);
  return by_rows && rows[0].size > 1 ? Along::rows : Along::columns;
}

Program Product::epilogue(const ContractionProblem& problem, Along order) const {
  std::vector<Loop> loops;
  const auto add = [&](std::span<const Loop> more) {
    loops.insert(loops.end(), more.begin(), more.end());
  };
  if (order == Along::rows) add(row_loops);
  loops.push_back(column_loop);
  if (order == Along::columns) add(row_loops);
  add(batch_loops);
  if (order == Along::batch) add(row_loops);
  return address(problem.tensors, dst.slot, problem.chain, corner, loops);
}

const char* product_obstacle(const ContractionProblem& problem) {
  const auto is_blocked = [&](int slot) {
    return slot >= 0 && !problem.desc(slot).blocks().empty();
  };
  const auto reads_blocked = [&](const Step& step) { return is_blocked(step.operand.slot); };
  if (is_blocked(problem.a.slot) || is_blocked(problem.dst) || is_blocked(problem.sums) ||
      !packing_of(problem) || std::ranges::any_of(problem.chain, reads_blocked)) {
    return "a tensor is blocked, and not as packed weights are";
  }
  for (const Factor& factor : {problem.a, problem.b}) {
    if (factor.scale >= 0) return "a scale varies along the sum";
    if (factor.zero_point >= 0 &&
        (!problem.is_integer() || problem.desc(factor.zero_point).elements() != 1)) {
      return "a zero point is not one for a whole tensor, in a product of integers";
    }
  }
  if (problem.is_integer() && problem.exact && !problem.chain.empty() &&
      problem.desc(problem.dst).dtype() == DType::s32) {
    return "the bias must be added to s32 exactly";
  }
  return nullptr;
}

std::vector<Product> lower(const ContractionProblem& problem) {
  std::vector<Product> products;
  if (problem.sums >= 0 && problem.desc(problem.sums).elements() > 0) {
    products.push_back(lower_sums(problem));
  }
  if (problem.desc(problem.dst).elements() == 0) return products;
  if (problem.form == Form::matmul) return {lower_matmul(problem)};

  const auto axes = problem.weight_axes();
  const TensorDesc& weights = problem.desc(axes.slot);
  const TensorDesc& other = problem.desc(axes.slot == problem.dst ? problem.b.slot : problem.dst);
  const int spaces = weights.rank() - axes.first_tap;
  std::array<std::vector<Phase>, 3> choices;
  std::int64_t combinations = 1;
  for (int i = 0; i < spaces; ++i) {
    choices[i] = phases_of(problem.form, problem.window[i], size_at(other, 2 + i),
                           weights.dims()[axes.first_tap + i]);
    combinations *= std::ssize(choices[i]);
  }
  for (std::int64_t number = 0; number < combinations; ++number) {
    std::array<Phase, 3> phases{};
    for (std::int64_t i = 0, rest = number; i < spaces; rest /= std::ssize(choices[i++])) {
      phases[i] = choices[i][rest % std::ssize(choices[i])];
    }
    products.push_back(lower_window(problem, std::span(phases).first(spaces)));
  }
  return products;
}

}  // namespace treadle::detail
