#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/short_group_kernels.cpp"
#include "cpu/short_group_kernels.hpp"

#include <hwy/foreach_target.h>

#include "cpu/activations-inl.hpp"
#include "cpu/lane_sums-inl.hpp"
#include "cpu/unrolled-inl.hpp"
#include "math/rounding_up.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int lanes = Real::lanes;
using GroupArray = float[ShortGroups::most_groups + granule];

template <class Visit>
TREADLE_MATH void for_four(const Visit& visit) {
  HWY_UNROLL(4)
  for (std::int64_t k = 0; k < 4; ++k) visit(k);
}

/// Calls `visit(k, at, loader)` for the vectors of four groups. A part of a vector goes first, so
/// that what its store spills is overwritten.
template <class Visit>
TREADLE_MATH void for_each_vector_of_four(std::int64_t size, const Visit& visit) {
  const std::int64_t whole = size & -lanes;
  if (whole < size) {
    for_four([&](std::int64_t k) TREADLE_LAMBDA { visit(k, whole, PartVector{size - whole}); });
  }
  for (std::int64_t at = 0; at < whole; at += lanes) {
    for_four([&](std::int64_t k) TREADLE_LAMBDA { visit(k, at, WholeVector{}); });
  }
}

/// Where the parameters of each group in turn start.
struct ChannelWalk {
  std::int64_t channel;
  std::int64_t first[4]{};

  TREADLE_MATH void take_four(const ShortGroups& job) {
    for_four([&](std::int64_t k) TREADLE_LAMBDA {
      first[k] = channel;
      channel = channel + job.size == job.channels ? 0 : channel + job.size;
    });
  }
};

/// 1 / sqrt(variance + epsilon), for a vector of groups.
TREADLE_MATH Real root_of(const ShortGroups& job, std::int64_t g) {
  return quick_reciprocal(sqrt(Real::load(job.variance + g) + job.epsilon));
}

TREADLE_MATH void add_channel_sums(const ShortGroups& job, std::int64_t channel, Real normalized,
                                   Real dy) {
  if (job.channel_sums[0] == nullptr) return;
  float* of_scale = job.channel_sums[0] + channel;
  float* of_shift = job.channel_sums[1] + channel;
  multiply_add(normalized, dy, Real::load(of_scale)).store(of_scale);
  (dy + Real::load(of_shift)).store(of_shift);
}

/// Finds what turns x - mean into a result, in place. `offset` has what the means lose as floats,
/// and `factor` the squares about those floats. False if a variance is not finite.
TREADLE_MATH bool find_factors(const ShortGroups& job, float* offset, float* factor) {
  Condition<float> finite = Real(0.0F) < infinity;
  for (std::int64_t g = 0; g < job.count; g += lanes) {
    const Real rest = Real::load(offset + g);
    const Real variance = at_least(Real::load(factor + g) * job.share - rest * rest, Real(0.0F));
    variance.store(job.variance + g);
    finite = finite & (variance < infinity);
    const Real root = root_of(job, g);
    root.store(factor + g);
    (-rest * root).store(offset + g);
  }
  return hn::AllTrue(FloatTag(), finite.m);
}

// The mean is summed about a group's first element, so that a constant group gives exact zeros.
bool normalize(const ShortGroups& shared) {
  const ShortGroups job = shared;  // A copy, which a store can't change.
  const std::int64_t size = job.size;
  GroupArray centre;
  GroupArray offset;  // What the mean loses as a float, and then its share of the result.
  GroupArray factor;
  const std::int64_t padded = (job.count + 3) & -4;
  for (float* array : {centre, offset, factor}) Real(0.0F).store(array + padded);

  for (std::int64_t g = 0; g < job.count; g += 4) {
    const float* x = job.x + g * size;
    Real sums[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    for_each_vector_of_four(size, [&](auto k, auto at, auto part) TREADLE_LAMBDA {
      sums[k] = sums[k] + part.keep(Real::load(x + k * size + at) - x[k * size]);
    });
    store_four_sums(sums, offset + g);
    for_four([&](std::int64_t k) TREADLE_LAMBDA { centre[g + k] = x[k * size]; });
  }
  for (std::int64_t g = 0; g < job.count; g += lanes) {
    const Real first = Real::load(centre + g);
    const Real rest = Real::load(offset + g) * job.share;
    const Real mean = first + rest;
    mean.store(centre + g);
    mean.store(job.mean + g);
    (first - mean + rest).store(offset + g);
  }
  for (std::int64_t g = 0; g < job.count; g += 4) {
    const float* x = job.x + g * size;
    Real sums[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    for_each_vector_of_four(size, [&](auto k, auto at, auto part) TREADLE_LAMBDA {
      const Real d = part.keep(Real::load(x + k * size + at) - centre[g + k]);
      sums[k] = multiply_add(d, d, sums[k]);
    });
    store_four_sums(sums, factor + g);
  }
  const bool finite = find_factors(job, offset, factor);
  ChannelWalk walk{job.channel};
  for (std::int64_t g = 0; g < job.count; g += 4) {
    walk.take_four(job);
    for_each_vector_of_four(size, [&](auto k, auto at, auto) TREADLE_LAMBDA {
      const std::int64_t i = (g + k) * size + at;
      const std::int64_t c = walk.first[k] + at;
      const Real y =
          multiply_add(Real::load(job.x + i) - centre[g + k], factor[g + k], offset[g + k]);
      multiply_add(y, Real::load(job.scale + c), Real::load(job.shift + c)).store(job.out + i);
    });
  }
  return finite;
}

// With r = 1 / sqrt(variance + epsilon) and g = dy * scale,
//   dx = r * (g - mean(g) - (x - mean) * r^2 * mean(g * (x - mean)))
void gradient(const ShortGroups& shared) {
  const ShortGroups job = shared;
  const std::int64_t size = job.size;
  GroupArray constant;
  GroupArray of_x;
  GroupArray root;
  const std::int64_t padded = (job.count + 3) & -4;
  for (float* array : {constant, of_x}) Real(0.0F).store(array + padded);

  ChannelWalk walk{job.channel};
  for (std::int64_t g = 0; g < job.count; g += 4) {
    walk.take_four(job);
    Real sums[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    Real products[4] = {0.0F, 0.0F, 0.0F, 0.0F};
    for_each_vector_of_four(size, [&](auto k, auto at, auto part) TREADLE_LAMBDA {
      const std::int64_t i = (g + k) * size + at;
      const Real scaled =
          part.keep(Real::load(job.dy + i) * Real::load(job.scale + walk.first[k] + at));
      sums[k] = sums[k] + scaled;
      products[k] =
          multiply_add(scaled, part.keep(Real::load(job.x + i) - job.mean[g + k]), products[k]);
    });
    store_four_sums(sums, constant + g);
    store_four_sums(products, of_x + g);
  }
  const Real share = -job.share;
  for (std::int64_t g = 0; g < job.count; g += lanes) {
    const Real r = root_of(job, g);
    r.store(root + g);
    (Real::load(constant + g) * share).store(constant + g);
    (Real::load(of_x + g) * r * share).store(of_x + g);
  }
  walk = {job.channel};
  for (std::int64_t g = 0; g < job.count; g += 4) {
    walk.take_four(job);
    for_each_vector_of_four(size, [&](auto k, auto at, auto part) TREADLE_LAMBDA {
      const std::int64_t i = (g + k) * size + at;
      const std::int64_t c = walk.first[k] + at;
      const Real dy = Real::load(job.dy + i);
      const Real normalized = (Real::load(job.x + i) - job.mean[g + k]) * root[g + k];
      const Real rest = multiply_add(normalized, of_x[g + k], constant[g + k]);
      (multiply_add(dy, Real::load(job.scale + c), rest) * root[g + k]).store(job.out + i);
      add_channel_sums(job, c, part.keep(normalized), part.keep(dy));
    });
  }
}

/// Four floats from `from` into the first block of 16 bytes, and those `stride` on into each next.
template <class Tag>
TREADLE_MATH hn::Vec<Tag> load_blocks(Tag tag, const float* from, std::int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, from + hn::MaxLanes(half) / 4 * stride, stride),
                       load_blocks(half, from, stride));
  }
}

/// A vector of groups, turned so that each lane has one. Their size is at most 4 * Quads.
template <int Quads>
struct Turned {
  TREADLE_MATH Turned(const float* x, std::int64_t size) : size(size) {
    const FloatTag tag;
    unrolled<Quads>([&](std::int64_t quad) TREADLE_LAMBDA {
      hn::Vec<FloatTag> v[4];
      for_four([&](std::int64_t k)
                   TREADLE_LAMBDA { v[k] = load_blocks(tag, x + k * size + 4 * quad, 4 * size); });
      const Real low[] = {hn::InterleaveLower(tag, v[0], v[2]),
                          hn::InterleaveLower(tag, v[1], v[3])};
      const Real high[] = {hn::InterleaveUpper(tag, v[0], v[2]),
                           hn::InterleaveUpper(tag, v[1], v[3])};
      rows[4 * quad] = hn::InterleaveLower(tag, low[0].v, low[1].v);
      rows[4 * quad + 1] = hn::InterleaveUpper(tag, low[0].v, low[1].v);
      rows[4 * quad + 2] = hn::InterleaveLower(tag, high[0].v, high[1].v);
      rows[4 * quad + 3] = hn::InterleaveUpper(tag, high[0].v, high[1].v);
    });
  }

  /// The sum that `add(sum, row)` gives, in two chains.
  template <class Add>
  TREADLE_MATH Real total(const Add& add) const {
    Real sums[2] = {0.0F, 0.0F};
    unrolled<4 * Quads>([&](int i) TREADLE_LAMBDA {
      if (i <= 4 * (Quads - 1) || i < size) sums[i % 2] = add(sums[i % 2], rows[i]);
    });
    return sums[0] + sums[1];
  }

  std::int64_t size;
  Real rows[4 * Quads];
};

/// Calls `visit(g, turned)` for each vector of the groups in `x`.
template <class Visit>
TREADLE_MATH void for_each_turned(const ShortGroups& job, const float* x, const Visit& visit) {
  with_count<ShortGroups::most_turned / 4>(divide_up(job.size, 4), [&](auto quads) TREADLE_LAMBDA {
    for (std::int64_t g = 0; g < job.count; g += lanes) {
      visit(g, Turned<decltype(quads)::value>(x + g * job.size, job.size));
    }
  });
}

/// Calls `visit(i, spread)` for each vector of elements. `spread` takes an array with a value for
/// each group, and gives each lane that of its own.
template <class Visit>
TREADLE_MATH void for_each_spread(const ShortGroups& job, const Visit& visit) {
  Ints groups[ShortGroups::most_turned];
  for (int j = 0; j < job.size; ++j) {
    const Real element = hn::Iota(FloatTag(), static_cast<float>(j * lanes) + 0.5F);
    groups[j] = hn::ConvertTo(IntTag(), (element * job.share).v);
  }
  for (std::int64_t g = 0, i = 0; g < job.count; g += lanes) {
    for (int j = 0; j < job.size; ++j, i += lanes) {
      const auto own = hn::IndicesFromVec(FloatTag(), groups[j]);
      visit(i, [&](const float* values) TREADLE_LAMBDA {
        return Real(hn::TableLookupLanes(Real::load(values + g).v, own));
      });
    }
  }
}

bool normalize_turned(const ShortGroups& shared) {
  const ShortGroups job = shared;
  GroupArray offset;
  GroupArray factor;
  for_each_turned(job, job.x, [&](std::int64_t g, const auto& turned) TREADLE_LAMBDA {
    const Real first = turned.rows[0];
    const Real rest = turned.total([&](Real sum, Real x) TREADLE_LAMBDA {
      return sum + (x - first);
    }) * job.share;
    const Real mean = first + rest;
    mean.store(job.mean + g);
    (first - mean + rest).store(offset + g);
    const auto add_square = [&](Real sum, Real x)
                                TREADLE_LAMBDA { return multiply_add(x - mean, x - mean, sum); };
    turned.total(add_square).store(factor + g);
  });
  const bool finite = find_factors(job, offset, factor);
  const float* scale = job.scale + job.channel;
  const float* shift = job.shift + job.channel;
  for_each_spread(job, [&](std::int64_t i, const auto& spread) TREADLE_LAMBDA {
    const Real y =
        multiply_add(Real::load(job.x + i) - spread(job.mean), spread(factor), spread(offset));
    multiply_add(y, Real::load(scale + i), Real::load(shift + i)).store(job.out + i);
  });
  return finite;
}

void gradient_turned(const ShortGroups& shared) {
  const ShortGroups job = shared;
  GroupArray root;
  for (std::int64_t g = 0; g < job.count; g += lanes) root_of(job, g).store(root + g);

  alignas(cache_line) float normalized[ShortGroups::most_elements];
  alignas(cache_line) float products[ShortGroups::most_elements + granule];
  for_each_spread(job, [&](std::int64_t i, const auto& spread) TREADLE_LAMBDA {
    const std::int64_t c = job.channel + i;
    const Real dy = Real::load(job.dy + i);
    const Real scaled = dy * Real::load(job.scale + c);
    const Real own = (Real::load(job.x + i) - spread(job.mean)) * spread(root);
    own.store(normalized + i);
    scaled.store(job.out + i);
    (scaled * own).store(products + i);
    add_channel_sums(job, c, own, dy);
  });

  GroupArray means[2];
  for (int which = 0; which < 2; ++which) {
    const auto store_mean = [&](std::int64_t g, const auto& turned) TREADLE_LAMBDA {
      const Real total = turned.total([](Real sum, Real x) TREADLE_LAMBDA { return sum + x; });
      (total * -job.share).store(means[which] + g);
    };
    for_each_turned(job, which == 0 ? job.out : products, store_mean);
  }
  for_each_spread(job, [&](std::int64_t i, const auto& spread) TREADLE_LAMBDA {
    const Real rest = multiply_add(Real::load(normalized + i), spread(means[1]), spread(means[0]));
    ((Real::load(job.out + i) + rest) * spread(root)).store(job.out + i);
  });
}

template <class T, FusedActivation::Kind Kind>
void write_results(const float* y, void* dst, std::int64_t count, float alpha, bool streaming) {
  const auto activate = fused_activation<Kind, T>(alpha);
  write_run(static_cast<T*>(dst), count, streaming,
            [&](std::int64_t i, int, auto) TREADLE_LAMBDA { return activate(Real::load(y + i)); });
}

ShortGroupKernels::Write writer(DType type, FusedActivation::Kind activation) {
  using enum FusedActivation::Kind;
  return with_float_type(type, [&]<class T>(Type<T>) -> ShortGroupKernels::Write {
    if (activation == none) return &write_results<T, none>;
    if (activation == relu) return &write_results<T, relu>;
    return activation == swish ? &write_results<T, swish> : nullptr;
  });
}

}  // namespace

ShortGroupKernels make_short_group_kernels() {
  return {{normalize, gradient}, {normalize_turned, gradient_turned}, writer};
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

ShortGroupKernels short_group_kernels(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_short_group_kernels)();
}

}  // namespace treadle::detail::cpu
#endif
