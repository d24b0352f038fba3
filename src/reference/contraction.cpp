// Matmul, inner product, convolution and deconvolution.

#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "ops/traits.hpp"
#include "reference/reference.hpp"

namespace treadle::detail::reference {
namespace {

using Slot = ContractionSlots;

bool passes(const Job& job, int slot) { return slot < std::ssize(job.slots) && job.has(slot); }

/// An input's values, dequantized, with the axis that is summed over contiguous.
class Values {
 public:
  Values(const Job& job, int slot, int summed_axis) : strides_(job.desc(slot).dims()) {
    const Dims& dims = job.desc(slot).dims();
    values_.resize(job.desc(slot).elements());
    std::int64_t stride = values_.empty() ? 0 : dims[summed_axis];
    for (int axis = dims.size() - 1; axis >= 0; --axis) {
      strides_[axis] = axis == summed_axis || dims[axis] == 1 ? 0 : stride;
      if (axis != summed_axis) stride *= dims[axis];
    }
    strides_[summed_axis] = 1;

    const int scale = slot == Slot::src ? Slot::src_scale : Slot::weights_scale;
    Job reader = job;
    reader.sink = [&](int, const Dims& position, std::int64_t, Estimate x) {
      values_[offset(position)] = x.value;
    };
    reader.fill(slot, [&](const Dims& position) {
      double value = job.at(slot, position);
      if (passes(job, scale + 1)) value -= job.at(scale + 1, position);
      return Estimate{passes(job, scale) ? value * job.at(scale, position) : value};
    });
  }

  const double* at(const Dims& position) const { return values_.data() + offset(position); }

 private:
  std::int64_t offset(const Dims& position) const {
    std::int64_t sum = 0;
    for (int axis = 0; axis < strides_.size(); ++axis) sum += position[axis] * strides_[axis];
    return sum;
  }

  Dims strides_;
  std::vector<double> values_;
};

/// A sum of products. It has eight parts only so that their additions overlap.
class Products {
 public:
  /// `term_error` is the share of each term that tensor cores may lose.
  explicit Products(double term_error) : term_error_(term_error) {}

  void add(const double* x, const double* y, std::int64_t count) {
    std::array<double, 8> sums{};
    std::array<double, 8> magnitudes{};
    const auto add_one = [&](int part, double term) {
      sums[part] += term;
      magnitudes[part] += std::abs(term);
    };
    std::int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
#pragma GCC unroll 8
      for (int part = 0; part < 8; ++part) add_one(part, x[i + part] * y[i + part]);
    }
    for (; i < count; ++i) add_one(0, x[i] * y[i]);
    sum_ += std::reduce(sums.begin(), sums.end());
    magnitude_ += std::reduce(magnitudes.begin(), magnitudes.end());
    terms_ += count;
  }
  void add(double term) {
    const double one = 1;
    add(&term, &one, 1);
  }

  /// `roundings` is how often each term is rounded beyond its product.
  Estimate estimate(int roundings = 0) const {
    const double more =
        std::isfinite(magnitude_) ? (roundings * 0x1p-24 + term_error_) * magnitude_ : 0;
    return {sum_, sum_error(terms_, magnitude_) + more};
  }

 private:
  double term_error_;
  double sum_ = 0;
  double magnitude_ = 0;
  std::int64_t terms_ = 0;
};

/// What the contract lets tensor cores lose of a term. Where `math` allows it, each factor is
/// rounded to tf32's 11 bits. Products of fp8 are exact, but up to 128 are added up in 14 bits.
double term_error(const Job& job, int first, int second, MathMode math) {
  const auto both = [&](const auto& holds) {
    return holds(job.desc(first).dtype()) && holds(job.desc(second).dtype());
  };
  const bool fp8 = both([](DType type) { return type == DType::e4m3 || type == DType::e5m2; });
  return fp8 || (math != MathMode::strict && !both(is_integer)) ? 0x1p-10 : 0;
}

/// From the products of a forward pass to its result.
Estimate finish(const Job& job, const PostOps& post_ops, Products products, const Dims& position,
                const Dims& bias_position) {
  const int scales = (job.has(Slot::src_scale) ? 1 : 0) + (job.has(Slot::weights_scale) ? 1 : 0);
  const bool integers = is_integer(job.desc(Slot::src).dtype()) &&
                        is_integer(job.desc(Slot::weights).dtype()) && scales == 0;
  Estimate x = products.estimate();
  const double bias = job.has(Slot::bias) ? job.at(Slot::bias, bias_position) : 0;
  if (integers) {
    // A sum that s32 can't hold has no promised value.
    x.error = std::abs(x.value) < 0x1p31 ? 0 : std::numeric_limits<double>::infinity();
    const bool stays_whole = job.desc(Slot::dst).dtype() == DType::s32 && post_ops.empty() &&
                             !job.has(Slot::dst_scale) && !job.has(Slot::dst_zero_point) &&
                             bias == std::trunc(bias);
    if (stays_whole) return {x.value + bias, x.error};
    x = job.has(Slot::bias) ? binary(BinaryAlg::add, in_f32(x), in_f32({bias})) : in_f32(x);
  } else {
    if (job.has(Slot::bias)) products.add(bias);
    x = products.estimate(2 * scales);
  }
  x = job.post_ops(x, post_ops, Slot::post_ops, Slot::dst, position);
  return job.quantize(x, Slot::dst_scale, position);
}

/// Visits every position of a box, as `position` from `first_axis` on.
template <class Visit>
void for_each_point(Dims& position, const Dims& dims, int first_axis, const Visit& visit) {
  if (first_axis == dims.size()) return visit();
  for (position[first_axis] = 0; position[first_axis] < dims[first_axis]; ++position[first_axis]) {
    for_each_point(position, dims, first_axis + 1, visit);
  }
}

/// Which elements of a layer's three tensors meet in a product.
class Meeting {
 public:
  explicit Meeting(const Layer& layer)
      : out_axis(layer.output_axis()),
        inputs(layer.src.dims()[1] / layer.groups),
        outputs(layer.dst.dims()[1] / layer.groups),
        layer_(layer) {}

  /// Sets the spatial axes of `other` from those of `known` and `weights`, where `known` is in src
  /// or else in dst. False if no element is there.
  bool find(const Dims& known, bool known_is_src, const Dims& weights, Dims& other) const {
    const Dims& dims = known_is_src ? layer_.dst.dims() : layer_.src.dims();
    for (int i = 0; i + 2 < layer_.src.rank(); ++i) {
      const std::int64_t tap = weights[out_axis + 2 + i];
      if (layer_.kind == LayerKind::inner_product) {
        if (known_is_src && known[2 + i] != tap) return false;
        if (!known_is_src) other[2 + i] = tap;
        continue;
      }
      const std::int64_t shift = tap * layer_.dilations[i] - layer_.padding_begin[i];
      std::int64_t at = known[2 + i] * layer_.strides[i] + shift;
      if (known_is_src == (layer_.kind == LayerKind::convolution)) {
        if ((known[2 + i] - shift) % layer_.strides[i] != 0) return false;
        at = (known[2 + i] - shift) / layer_.strides[i];
      }
      if (at < 0 || at >= dims[2 + i]) return false;
      other[2 + i] = at;
    }
    return true;
  }

  /// The weights' position for channels within a group, with the taps yet to be set.
  Dims weights_at(std::int64_t group, std::int64_t output, std::int64_t input) const {
    Dims position = layer_.weights.dims();
    position[0] = group;
    position[out_axis] = out_axis == 1 ? output : group * outputs + output;
    position[out_axis + 1] = input;
    return position;
  }

  const int out_axis;
  const std::int64_t inputs;  // In a group, like the outputs.
  const std::int64_t outputs;

 private:
  const Layer& layer_;
};

/// The forward pass, or the gradient of its source.
void compute_activations(const Layer& layer, const Job& job) {
  const bool forward = layer.pass == LayerPass::forward;
  const Meeting meeting(layer);
  const int read = forward ? Slot::src : Slot::dst;
  const Values data(job, read, 1);
  const Values weights(job, Slot::weights, meeting.out_axis + (forward ? 1 : 0));
  const std::int64_t written_channels = forward ? meeting.outputs : meeting.inputs;
  const std::int64_t summed_channels = forward ? meeting.inputs : meeting.outputs;
  const double error = term_error(job, read, Slot::weights, layer.math);
  job.fill(forward ? Slot::dst : Slot::src, [&](const Dims& position) {
    const std::int64_t group = position[1] / written_channels;
    const std::int64_t channel = position[1] % written_channels;
    Dims tap =
        forward ? meeting.weights_at(group, channel, 0) : meeting.weights_at(group, 0, channel);
    Dims there = job.desc(read).dims();
    there[0] = position[0];
    there[1] = group * summed_channels;
    Products products(error);
    for_each_point(tap, layer.weights.dims(), meeting.out_axis + 2, [&] {
      if (!meeting.find(position, !forward, tap, there)) return;
      products.add(data.at(there), weights.at(tap), summed_channels);
    });
    return forward ? finish(job, layer.post_ops, products, position, {position[1]})
                   : products.estimate();
  });
}

void compute_parameters(const Layer& layer, const Job& job) {
  const Meeting meeting(layer);
  const Values src(job, Slot::src, 0);
  const Values diff_dst(job, Slot::dst, 0);
  const std::int64_t samples = layer.src.dims()[0];
  const auto first_of = [](Dims position, std::int64_t channel) {
    position[0] = 0;
    position[1] = channel;
    return position;
  };
  const double error = term_error(job, Slot::src, Slot::dst, layer.math);
  job.fill(Slot::weights, [&](const Dims& position) {
    const bool grouped = meeting.out_axis == 1;
    const std::int64_t output = grouped ? position[0] * meeting.outputs + position[1] : position[0];
    const std::int64_t group = output / meeting.outputs;
    Dims y = first_of(layer.dst.dims(), output);
    Dims x = first_of(layer.src.dims(), group * meeting.inputs + position[meeting.out_axis + 1]);
    Products products(error);
    for_each_point(y, layer.dst.dims(), 2, [&] {
      if (meeting.find(y, false, position, x)) products.add(src.at(x), diff_dst.at(y), samples);
    });
    return products.estimate();
  });
  if (!job.has(Slot::bias)) return;
  const std::vector<double> ones(samples, 1);
  job.fill(Slot::bias, [&](const Dims& position) {
    Dims y = first_of(layer.dst.dims(), position[0]);
    Products products(0);
    for_each_point(y, layer.dst.dims(), 2,
                   [&] { products.add(diff_dst.at(y), ones.data(), samples); });
    return products.estimate();
  });
}

template <class Op>
void compute_layer(const Op& op, const Job& job) {
  const Layer layer = Traits<Op>::layer(op);
  (layer.pass == LayerPass::weights ? compute_parameters : compute_activations)(layer, job);
}

}  // namespace

void compute(const Matmul& op, const Job& job) {
  const int m = op.dst.rank() - 2;
  const Values src(job, Slot::src, m + 1);
  const Values weights(job, Slot::weights, m);
  const double error = term_error(job, Slot::src, Slot::weights, op.math);
  job.fill(Slot::dst, [&](const Dims& position) {
    Dims row = position;
    Dims column = position;
    row[m + 1] = column[m] = 0;
    Products products(error);
    products.add(src.at(row), weights.at(column), op.src.dims()[m + 1]);
    return finish(job, op.post_ops, products, position, position);
  });
}

void compute(const InnerProduct& op, const Job& job) { compute_layer(op, job); }
void compute(const InnerProductBackwardData& op, const Job& job) { compute_layer(op, job); }
void compute(const InnerProductBackwardWeights& op, const Job& job) { compute_layer(op, job); }
void compute(const Convolution& op, const Job& job) { compute_layer(op, job); }
void compute(const ConvolutionBackwardData& op, const Job& job) { compute_layer(op, job); }
void compute(const ConvolutionBackwardWeights& op, const Job& job) { compute_layer(op, job); }
void compute(const Deconvolution& op, const Job& job) { compute_layer(op, job); }
void compute(const DeconvolutionBackwardData& op, const Job& job) { compute_layer(op, job); }
void compute(const DeconvolutionBackwardWeights& op, const Job& job) { compute_layer(op, job); }

}  // namespace treadle::detail::reference
