#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/short_group_kernels.cpp"
#include "cpu/short_group_kernels.hpp"

#include <hwy/foreach_target.h>

#include "cpu/activations-inl.hpp"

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

template <class V>
TREADLE_MATH auto sum_of_blocks(V v) {
  const hn::DFromV<V> tag;
  if constexpr (hn::MaxLanes(tag) == 4) {
    return v;
  } else {
    const hn::Half<hn::DFromV<V>> half;
    return sum_of_blocks(hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

/// out[k] = the sum of the lanes of v[k]
TREADLE_MATH void store_four_sums(const Real (&v)[4], float* out) {
  const auto join = [](Real a, Real b) TREADLE_LAMBDA {
    return Real(hn::InterleaveLower(FloatTag(), a.v, b.v)) +
           Real(hn::InterleaveUpper(FloatTag(), a.v, b.v));
  };
  hn::StoreU(sum_of_blocks(join(join(v[0], v[2]), join(v[1], v[3])).v), hn::Full128<float>(), out);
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

/// What turns x - centre into a result, for a vector of groups.
struct GroupFactors {
  /// `rest` is what their means lose as floats, and `squares` are about those floats.
  TREADLE_MATH GroupFactors(const ShortGroups& job, std::int64_t first, Real rest, Real squares) {
    const Real variance =
        at_least(squares / static_cast<float>(job.size) - rest * rest, Real(0.0F));
    variance.store(job.variance + first);
    is_finite = hn::AllTrue(FloatTag(), (variance < infinity).m);
    factor = quick_reciprocal(sqrt(variance + job.epsilon));
    offset = -rest * factor;
  }

  Real factor;
  Real offset;
  bool is_finite;
};

// The mean is summed about a group's first element, so that a constant group gives exact zeros.
bool normalize(const ShortGroups& shared) {
  const ShortGroups job = shared;  // A copy, which a store can't change.
  const std::int64_t size = job.size;
  const Real count = static_cast<float>(size);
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
    const Real rest = Real::load(offset + g) / count;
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
  bool finite = true;
  for (std::int64_t g = 0; g < job.count; g += lanes) {
    const GroupFactors k(job, g, Real::load(offset + g), Real::load(factor + g));
    finite = finite && k.is_finite;
    k.factor.store(factor + g);
    k.offset.store(offset + g);
  }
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

bool normalize_turned(const ShortGroups& shared, float* rows, std::int64_t pitch) {
  const ShortGroups job = shared;
  const std::int64_t end = job.size * pitch;
  bool finite = true;
  for (std::int64_t i = 0; i < end; i += pitch) Real(0.0F).store(rows + i + job.count);
  for (std::int64_t g = 0; g < job.count; g += lanes) {
    float* x = rows + g;
    const Real first = Real::load(x);
    Real sum = 0.0F;
    for (std::int64_t i = pitch; i < end; i += pitch) sum = sum + (Real::load(x + i) - first);
    const Real rest = sum / static_cast<float>(job.size);
    const Real mean = first + rest;
    mean.store(job.mean + g);
    Real squares = 0.0F;
    for (std::int64_t i = 0; i < end; i += pitch) {
      const Real d = Real::load(x + i) - mean;
      squares = multiply_add(d, d, squares);
    }
    const GroupFactors k(job, g, first - mean + rest, squares);
    finite = finite && k.is_finite;
    for (std::int64_t i = 0; i < end; i += pitch) {
      multiply_add(Real::load(x + i) - mean, k.factor, k.offset).store(x + i);
    }
  }
  return finite;
}

void scale_and_shift(const ShortGroups& shared) {
  const ShortGroups job = shared;
  HWY_UNROLL(2)
  for (std::int64_t i = 0, c = job.channel; i < std::int64_t{job.count} * job.size;
       i += lanes, c += lanes) {
    multiply_add(Real::load(job.out + i), Real::load(job.scale + c), Real::load(job.shift + c))
        .store(job.out + i);
  }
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
  const Real share = -1 / static_cast<float>(size);
  for (std::int64_t g = 0; g < job.count; g += lanes) {
    const Real r = quick_reciprocal(sqrt(Real::load(job.variance + g) + job.epsilon));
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
      if (job.channel_sums[0] == nullptr) return;
      float* of_scale = job.channel_sums[0] + c;
      float* of_shift = job.channel_sums[1] + c;
      multiply_add(part.keep(normalized), part.keep(dy), Real::load(of_scale)).store(of_scale);
      (part.keep(dy) + Real::load(of_shift)).store(of_shift);
    });
  }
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
  return {normalize, normalize_turned, scale_and_shift, gradient, writer};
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
