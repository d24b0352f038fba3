#include "cpu/contraction_slide_plan.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace treadle::detail::cpu::gemm {
namespace {

using Form = ContractionProblem::Form;

/// This bounds a thread's buffers.
constexpr std::int64_t most_terms = 4096;
constexpr std::int64_t line_words = cache_line / word_bytes;

const Extents& pixels_of(const ContractionProblem& problem, const Product& product) {
  return problem.form == Form::weights ? product.terms : product.rows;
}

/// The channels of a group, and then the taps. Nothing if the channels are not contiguous.
std::optional<Extents> patch_of(const ContractionProblem& problem, const Product& product) {
  Extents patch = problem.form == Form::weights ? product.rows : product.terms;
  const std::int64_t channels = problem.a_channels();
  const Extent first = patch[0];
  if (problem.groups > 1 && product.batch[0].a != channels) return std::nullopt;
  if (channels > 1 && (first.a != 1 || first.position != 0 || first.size % channels != 0)) {
    return std::nullopt;
  }
  if (first.size == channels) return patch;
  // Lowering has merged the channels with taps, or dropped a single one.
  if (patch.back().size > 1) return std::nullopt;
  std::shift_right(patch.begin(), patch.end(), 1);
  patch[0] = {channels, first.a, first.b, first.dst};
  patch[1] = {first.size / channels, first.a * channels, first.b * channels, first.dst * channels,
              first.position};
  return patch;
}

/// An axis of the patch, of which so many taps lead as far as a step among the pixels.
struct Overlap {
  std::size_t axis = 0;  // If there is none.
  std::int64_t period = 1;
};

Overlap overlap_of(const Extents& patch, const Extent& step) {
  for (std::size_t axis = 1; axis < patch.size(); ++axis) {
    const Extent& tap = patch[axis];
    const std::int64_t period = tap.a == 0 || step.a % tap.a != 0 ? 0 : step.a / tap.a;
    if (period > 0 && period < tap.size && step.position == period * tap.position) {
      return {axis, period};
    }
  }
  return {};
}

/// The guard bit of the field that a step moves, or 0.
Position field_of(Bounds bounds, Position step) {
  const Position above = step == 0 ? 0 : bounds.guards & ~(std::bit_floor(step) - 1);
  return above & ~(above - 1);
}

StencilKernel choose_stencil(const Machine& machine, const ContractionProblem& problem,
                             const Product& product, const SlidePlan& plan) {
  if (plan.spread != Spread::own) return nullptr;
  const Overlap across = overlap_of(plan.patch, plan.pixels[0]);
  // All tracks must enter and leave the tensor at the same pixels.
  const Position along = field_of(product.bounds, plan.pixels[0].position);
  for (std::size_t axis = 1; axis < plan.patch.size(); ++axis) {
    const Extent& tap = plan.patch[axis];
    if (axis != across.axis && tap.size > 1 && along != 0 &&
        field_of(product.bounds, tap.position) == along) {
      return nullptr;
    }
  }
  const std::int64_t taps = plan.patch[across.axis].size;
  return stencil_kernel(machine.target, {count(plan.patch) / taps, taps, across.period},
                        problem.form == Form::weights);
}

void list_tracks(SlidePlan& plan) {
  const Extents& patch = plan.patch;
  Overlap across = overlap_of(patch, plan.pixels[0]);
  // Without a stencil, each phase of the stride is a track of its own.
  plan.stride = plan.stencil != nullptr ? std::exchange(across.period, 1) : 1;
  plan.track_step = plan.stride == 1 ? plan.pixels[0] : patch[across.axis];
  Overlap down = overlap_of(patch, plan.pixels[1]);
  if (down.axis == across.axis) down = {};
  // The tracks' first taps, and where among tracks and terms a step along each axis leads.
  Extents starts = patch;
  starts[0].size = 1;
  starts[across.axis].size = across.period;
  std::array<std::int64_t, 4> terms{};
  for (std::size_t axis = 0; axis < terms.size(); ++axis) {
    terms[axis] = count(std::span(patch).first(axis));
  }
  plan.tap_terms = across.period * terms[across.axis];
  plan.shift = down.axis == 0 ? 0 : down.period * count(std::span(starts).first(down.axis));
  for (std::int64_t number = 0, end = count(starts); number < end; ++number) {
    Track track{offsets(starts, number), 0, 1, true};
    std::int64_t rest = number;
    for (std::size_t axis = 1; axis < starts.size(); rest /= starts[axis++].size) {
      const std::int64_t tap = rest % starts[axis].size;
      track.term += tap * terms[axis];
      if (axis == across.axis) track.taps = divide_up(patch[axis].size - tap, across.period);
      if (axis == down.axis) track.is_fresh = tap + down.period >= patch[axis].size;
    }
    plan.tracks.push_back(track);
  }
}

std::vector<std::int32_t> order_if_dense(const Extents& patch) {
  const std::int64_t terms = count(patch);
  std::int64_t least = 0;
  for (const Extent& axis : patch) least += std::min<std::int64_t>((axis.size - 1) * axis.b, 0);
  std::vector<std::int32_t> order(terms, -1);
  for (std::int32_t term = 0; term < terms; ++term) {
    const std::int64_t place = offsets(patch, term).b - least;
    if (place >= terms || order[place] >= 0) return {};
    order[place] = term;
  }
  return order;
}

std::int64_t choose_parts(const Machine& machine, const ContractionProblem& problem,
                          const SlidePlan& plan, std::int64_t terms) {
  // A task is to outweigh its start, and the copy of its weights or the adding of its sums.
  const std::int64_t least_pixels = std::max<std::int64_t>(131072 / plan.band / (terms + 4), 48);
  const std::int64_t most = std::min(plan.all_lines(), count(plan.pixels) / least_pixels);
  std::int64_t wanted = 1;
  if (problem.form == Form::weights) {
    wanted = std::min(divide_up(std::int64_t{32}, plan.bands), count(plan.pixels) / (8 * terms));
  } else if (machine.threads > 1) {
    wanted = round_up(divide_up(std::int64_t{4} * machine.threads, plan.bands),
                      machine.threads / std::gcd(plan.bands, machine.threads));
  }
  return std::max<std::int64_t>(std::min(wanted, most), 1);
}

}  // namespace

std::int64_t reach_of(DType type, std::int64_t zero_point) {
  const std::int64_t low = type == DType::s8 ? -128 : 0;
  return std::max(std::abs(low - zero_point), std::abs(low + 255 - zero_point));
}

std::optional<Spread> choose_spread(const ContractionKernels& kernels,
                                    const ContractionProblem& problem) {
  if (problem.form == Form::matmul) return std::nullopt;
  const auto axes = problem.weight_axes();
  const Dims& dims = problem.desc(axes.slot).dims();
  const std::int64_t inner = problem.a_channels();
  const std::int64_t outer = problem.other_channels();
  double taps = 1;
  for (int axis = axes.first_tap; axis < dims.size(); ++axis) taps *= dims[axis];
  const double terms = taps * inner;
  if (terms == 0 || terms > most_terms) return std::nullopt;
  if (problem.is_integer() && terms * 255 * 128 > largest_exact_sum) return std::nullopt;
  if (problem.is_depthwise()) return Spread::own;
  // Products of bytes make up for more idle lanes.
  const int widest =
      kernels.widest_shuffle / (choose_word(kernels, problem) == Word::byte_quad ? 2 : 1);
  if (problem.groups > 1 && inner == outer && inner <= widest &&
      std::has_single_bit<std::uint64_t>(inner)) {
    return Spread::shuffled;
  }
  const bool fills_vectors = problem.groups == 1 || outer % kernels.lanes == 0;
  // The main kernel's quads fill the lanes that these would leave idle.
  const bool suits_quads = problem.form != Form::weights && inner % quad == 0 &&
                           inner >= 4 * quad &&
                           outer <= std::min<int>(kernels.widest_quads, kernels.lanes / 2);
  if (!problem.is_integer() && !suits_quads && taps > 1 && fills_vectors && outer > 0 &&
      outer <= line_words) {
    return Spread::broadcast;
  }
  return std::nullopt;
}

const char* slide_obstacle(const ContractionProblem& problem, const Product& product) {
  if (product.packing.columns > 0) return "the weights are packed";
  if (problem.desc(problem.a.slot).elements() == 0 || !patch_of(problem, product)) {
    return "the channels are not contiguous";
  }
  const Extents& pixels = pixels_of(problem, product);
  if (count(pixels) == 0) return "it has no pixels";
  const bool is_short = pixels[0].size < 4 || product.along() == Along::rows;
  return problem.groups == 1 && problem.form != Form::weights && is_short
             ? "its lines of pixels are short, or its channels first"
             : nullptr;
}

SlidePlan choose_slides(const Machine& machine, const ContractionProblem& problem,
                        const Product& product) {
  SlidePlan plan{};
  plan.spread = choose_spread(machine.kernels, problem).value_or(Spread::own);
  plan.pixels = pixels_of(problem, product);
  plan.patch = patch_of(problem, product).value_or(Extents{});
  plan.stencil = choose_stencil(machine, problem, product, plan);
  list_tracks(plan);
  if (problem.form != Form::weights && product.b.type == DType::f32) {
    plan.dense_terms = order_if_dense(plan.patch);
  }

  // A band's weights, and what a stripe's tracks meet, share the first-level cache. A stencil reads
  // each once for a line, so the second will do.
  const bool has_stencil = plan.stencil != nullptr;
  const std::int64_t band_weights = has_stencil ? 12800 : 3072;
  const std::int64_t stripe_words = has_stencil ? 65536 : 6144;
  // Whole pixels come fastest from memory. But few pixels make few parts, and the threads then need
  // bands to share.
  const std::int64_t pixels = count(plan.pixels);
  const std::int64_t widest_band = !has_stencil || pixels < 128 ? 256 : pixels < 768 ? 512 : 1280;
  const std::int64_t terms = count(plan.patch);
  const std::int64_t group = product.columns.size;
  plan.columns = problem.groups * group;
  const std::int64_t unit = std::lcm(group, line_words);
  const std::int64_t widest =
      std::min<std::int64_t>(band_weights / std::max<std::int64_t>(terms, 1), widest_band);
  plan.band = even_part(plan.columns, std::max(widest / unit * unit, unit), unit);
  plan.bands = divide_up(plan.columns, plan.band);
  const std::int64_t width = plan.pixels[0].size;
  const std::int64_t channels = plan.band / group * plan.patch[0].size;
  const std::int64_t tile = width % 7 == 0 ? 7 : tallest_tile;
  const std::int64_t tiles =
      stripe_words / (std::ssize(plan.tracks) * plan.stride * channels + plan.band) / tile;
  plan.stripe = even_part(width, std::clamp<std::int64_t>(tiles, 1, 16) * tile, tile);
  plan.lines = count(plan.pixels) / width;
  plan.parts = choose_parts(machine, problem, plan, terms);
  return plan;
}

}  // namespace treadle::detail::cpu::gemm
