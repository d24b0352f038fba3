#include "gpu/hopper_boxes.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace treadle::detail::gpu::tensor {
namespace {

using Source = Coordinate::Source;

/// The digits of an index, innermost first.
class Digits {
 public:
  explicit Digits(Source source) : source_(source) {}

  Coordinate next(std::int64_t size, std::int64_t scale = 1, std::int64_t base = 0) {
    const Coordinate digit{source_, std::min(count_, index_limit),
                           std::clamp<std::int64_t>(size, 1, std::numeric_limits<int>::max()),
                           static_cast<int>(scale), static_cast<int>(base)};
    count_ *= std::max<std::int64_t>(size, 1);
    return digit;
  }
  /// All that is left, so that an index past the end leaves the tensor.
  Coordinate rest() const { return Digits(*this).next(std::numeric_limits<int>::max()); }
  std::int64_t count() const { return count_; }

 private:
  Source source_;
  std::int64_t count_ = 1;
};

int depth_of(const Access& factor) { return box_row_bytes / size_of(factor.type); }

void set_axis(Boxes& boxes, int axis, Axis extent, const Coordinate& coordinate) {
  boxes.sizes[axis] = extent.size;
  boxes.strides[axis] = extent.stride;
  boxes.coordinates[axis] = coordinate;
}

/// The first two axes: whichever of lines and terms is contiguous, then the other.
Boxes matrix(const Access& factor, Axis lines, Axis terms, const Coordinate& term) {
  Boxes boxes{.tensor = factor, .lines = Lines(lines.size)};
  boxes.along_terms = terms.stride == 1 || (terms.size <= 1 && lines.stride != 1);
  set_axis(boxes, boxes.along_terms ? 0 : 1, terms, term);
  set_axis(boxes, boxes.along_terms ? 1 : 0, lines, Digits(Source::line).rest());
  return boxes;
}

bool is_valid(const Boxes& boxes) {
  const int size = size_of(boxes.tensor.type);
  // Only 16-bit elements can be transposed on their way out of local memory.
  bool valid = (boxes.along_terms || size == 2) && boxes.tensor.offset * size % unit_bytes == 0;
  for (int axis = 0; axis < box_axes; ++axis) {
    if (boxes.sizes[axis] <= 1) continue;
    const std::int64_t bytes = boxes.strides[axis] * size;
    valid = valid && boxes.sizes[axis] <= index_limit &&
            (axis == 0 ? bytes == size
                       : bytes > 0 && bytes % unit_bytes == 0 && bytes < std::int64_t{1} << 40);
  }
  return valid;
}

std::optional<BoxedProduct> box_matrices(const Product& product) {
  if (product.batch.size() > box_axes - 2) return std::nullopt;
  const int depth = depth_of(product.a);
  const auto side = [&](const Access& factor, const Extent& lines, std::int64_t Extent::* in) {
    const Extent& terms = product.terms[0];
    Boxes boxes = matrix(factor, {lines.size, lines.*in}, {terms.size, terms.*in},
                         Digits(Source::term).rest());
    Digits batch(Source::batch);
    int axis = 2;
    for (const Extent& extent : product.batch) {
      const Coordinate digit = batch.next(extent.size);
      if (extent.*in != 0) set_axis(boxes, axis++, {extent.size, extent.*in}, digit);
    }
    return boxes;
  };
  return BoxedProduct{
      {side(product.a, product.rows[0], &Extent::a), side(product.b, product.columns, &Extent::b)},
      divide_up(product.terms[0].size, depth)};
}

Axis axis_of(const TensorDesc& desc, int axis) { return {desc.dims()[axis], desc.strides()[axis]}; }

/// Factor a, but for the coordinates of its channels and taps. `pixel` has its pixels' digits.
std::optional<Boxes> window(const ContractionProblem& problem, const Product& product,
                            std::span<const Phase> phases, Digits& pixel) {
  const TensorDesc& desc = problem.desc(product.a.slot);
  const int spaces = static_cast<int>(phases.size());
  Boxes boxes{.tensor = {.slot = product.a.slot, .type = product.a.type},
              .rank = spaces + 2,
              .is_window = true};
  set_axis(boxes, 0, axis_of(desc, 1), {});
  // The corners and taps of all spatial axes share 16 bits.
  const std::int64_t half_range = 1 << (16 / spaces - 1);
  for (int i = 0; i < spaces; ++i) {
    const Phase& phase = phases[i];
    const Axis along = axis_of(desc, desc.rank() - 1 - i);
    const std::int64_t step = phase.pixels > 1 ? phase.pixel_step : 1;
    const std::int64_t upper = phase.first + (phase.pixels - 1) * step - (along.size - 1);
    if (std::min(phase.first, upper) < -half_range || std::max(phase.first, upper) >= half_range ||
        (phase.taps - 1) * phase.tap_step >= 2 * half_range || step > 8) {
      return std::nullopt;
    }
    boxes.lower[i] = static_cast<int>(phase.first);
    boxes.upper[i] = static_cast<int>(upper);
    boxes.pixel_steps[i] = static_cast<int>(step);
    set_axis(boxes, 1 + i, along, pixel.next(phase.pixels, step, phase.first));
  }
  set_axis(boxes, 1 + spaces, axis_of(desc, 0), pixel.rest());
  return boxes;
}

/// A convolution or its transpose: pixels are lines.
std::optional<BoxedProduct> box_convolution(const ContractionProblem& problem,
                                            const Product& product, bool share_taps) {
  const TensorDesc& data = problem.desc(product.a.slot);
  std::vector<Phase> phases = product.phases;
  Phase& line = phases[0];
  const std::int64_t used = line.pixels;
  if (share_taps) {
    const std::int64_t reach = (line.taps - 1) * line.tap_step;
    // Gaps between columns would break up the vectors of dst.
    if (is_swapped(product) || line.pixel_step != 1 || line.taps < 2 || reach > 32)
      return std::nullopt;
    // The padding after one line is also that before the next.
    const std::int64_t after = line.first + used + reach - data.dims()[data.rank() - 1];
    line.pixels += reach - std::clamp<std::int64_t>(std::min(-line.first, after), 0, reach);
  }
  Digits pixel(Source::line);
  auto a = window(problem, product, phases, pixel);
  if (!a || pixel.count() * data.dims()[0] > index_limit) return std::nullopt;
  a->lines = Lines(pixel.count() / line.pixels * data.dims()[0], line.pixels, used);

  const auto axes = problem.weight_axes();
  const TensorDesc& weights = problem.desc(axes.slot);
  const int depth = depth_of(product.a);
  Digits step(Source::step);
  const Coordinate along_line = step.next(line.taps);
  a->coordinates[0] = step.next(divide_up(data.dims()[1], depth), depth);
  Boxes b =
      matrix(product.b, axis_of(weights, axes.other), axis_of(weights, axes.a), a->coordinates[0]);
  for (int i = 0; i < std::ssize(phases); ++i) {
    const Phase& phase = phases[i];
    Coordinate tap = i == 0 ? along_line : step.next(phase.taps);
    a->coordinates[box_axes + i] = tap;
    a->coordinates[box_axes + i].scale = static_cast<int>(phase.taps > 1 ? phase.tap_step : 0);
    const std::int64_t stride = phase.tap_period * weights.strides()[weights.rank() - 1 - i];
    if (stride < 0 && phase.taps > 1) {
      b.tensor.offset += (phase.taps - 1) * stride;
      tap.scale = -1;
      tap.base = static_cast<int>(phase.taps - 1);
    }
    set_axis(b, 2 + i, {phase.taps, std::abs(stride)}, tap);
  }
  if (share_taps) {
    a->reuse = static_cast<int>(line.taps);
    a->shift = static_cast<int>(line.tap_step);
  }
  return BoxedProduct{{*a, b}, step.count()};
}

/// The gradient of weights: pixels are terms, and a box has one tap's channels.
std::optional<BoxedProduct> box_gradient(const ContractionProblem& problem,
                                         const Product& product) {
  const int depth = depth_of(product.a);
  Digits pixel(Source::term);
  auto a = window(problem, product, product.phases, pixel);
  if (!a) return std::nullopt;
  a->along_terms = false;
  const std::int64_t channels = problem.a_channels();
  Digits line(Source::line);
  a->coordinates[0] = line.next(divide_up(channels, depth) * depth);
  const std::int64_t pitch = line.count();
  for (int i = 0; i < std::ssize(product.phases); ++i) {
    const Phase& phase = product.phases[i];
    a->coordinates[box_axes + i] = line.next(phase.taps, phase.taps > 1 ? phase.tap_step : 0);
  }
  if (line.count() > index_limit) return std::nullopt;
  a->lines = Lines(line.count() / pitch, pitch, channels);

  // The other factor's pixels must be one axis.
  const TensorDesc& other = problem.desc(product.b.slot);
  Axis pixels{1, 0};
  for (int i = 0; i + 1 < other.rank(); ++i) {
    const Axis axis = axis_of(other, i + 2 < other.rank() ? other.rank() - 1 - i : 0);
    if (pixels.size == 1) pixels.stride = axis.stride;
    if (axis.size != 1 && axis.stride != pixels.size * pixels.stride) return std::nullopt;
    pixels.size *= axis.size;
  }
  const Boxes b = matrix(product.b, axis_of(other, 1), pixels, Digits(Source::term).rest());
  return BoxedProduct{{*a, b}, divide_up(pixels.size, depth)};
}

/// With a first, and whatever the strides.
std::optional<BoxedProduct> box(const ContractionProblem& problem, const Product& product,
                                bool share_taps) {
  if (product.is_plain()) return share_taps ? std::nullopt : box_matrices(product);
  const TensorDesc& a = problem.desc(product.a.slot);
  if (product.phases.empty() || problem.groups > 1 || a.elements() == 0 ||
      a.rank() != std::ssize(product.phases) + 2) {
    return std::nullopt;
  }
  if (problem.form != ContractionProblem::Form::weights) {
    return box_convolution(problem, product, share_taps);
  }
  return share_taps ? std::nullopt : box_gradient(problem, product);
}

}  // namespace

bool wastes_steps(const ContractionProblem& problem, const Product& product) {
  return !product.is_plain() && problem.a_channels() * size_of(product.a.type) < box_row_bytes / 4;
}

std::array<bool, 2> odd_factors(const Facts& facts, const ContractionProblem& problem,
                                const Product& product) {
  if (facts.has_wgmma && !wastes_steps(problem, product)) {
    if (const auto boxed = box(problem, product, false)) {
      return {!is_valid(boxed->sides[0]), !is_valid(boxed->sides[1])};
    }
  }
  return {fetch_of_a(product) == Fetch::elements, fetch_of_b(product) == Fetch::elements};
}

std::optional<BoxedProduct> find_boxes(const ContractionProblem& problem, const Product& product,
                                       bool share_taps) {
  auto boxed = box(problem, product, share_taps);
  if (!boxed || !std::ranges::all_of(boxed->sides, is_valid) ||
      boxed->steps > index_limit / depth_of(product.a)) {
    return std::nullopt;
  }
  if (is_swapped(product)) std::swap(boxed->sides[0], boxed->sides[1]);
  return boxed;
}

}  // namespace treadle::detail::gpu::tensor
