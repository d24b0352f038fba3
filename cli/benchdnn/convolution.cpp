// The drivers of convolution and deconvolution, which have one form of descriptor.

#include <algorithm>
#include <cstdlib>

#include "benchdnn/contraction.hpp"

namespace treadle::cli::benchdnn {
namespace {

struct SpatialAxis {
  std::int64_t in;
  std::int64_t out;
  std::int64_t taps;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t padding_begin;
  std::int64_t padding_end;
};

/// Infers the output if it is left out, and else the padding.
SpatialAxis read_axis(const Keys& keys, char letter, bool transposed) {
  const auto key = [&](char prefix) { return std::string{prefix, letter}; };
  SpatialAxis axis{keys.size(key('i')),
                   keys.size(key('o'), 0),
                   keys.size(key('k')),
                   keys.size(key('s'), 1),
                   keys.size(key('d'), 0),
                   keys.integer(key('p'), 0),
                   0};
  auto& [in, out, taps, stride, dilation, begin, end] = axis;
  // This keeps the arithmetic below within 64 bits.
  if (1.0 * std::max(in, out) * stride + 1.0 * taps * (1.0 + dilation) + std::abs(1.0 * begin) >
      0x1p60) {
    unsupported("the window along {} spans more than the limit of 2^48 positions", letter);
  }
  const std::int64_t span = (taps - 1) * ++dilation + 1;
  if (!keys.has(key('o')) && stride > 0) {
    out = transposed ? (in - 1) * stride + span - 2 * begin : (in + 2 * begin - span) / stride + 1;
    if (out < 1) bad_value("the descriptor leaves o{} at {}; it must be at least 1", letter, out);
  }
  const std::int64_t padding =
      ((transposed ? in : out) - 1) * stride + span - (transposed ? out : in);
  if (keys.has(key('o')) && !keys.has(key('p'))) begin = padding / 2;
  end = padding - begin;
  return axis;
}

/// An axis that is left out repeats the one before it.
std::vector<SpatialAxis> read_axes(const Keys& keys, bool transposed) {
  std::vector<SpatialAxis> axes;
  for (const char letter : {'d', 'h', 'w'}) {
    const auto has = [&](char prefix) { return keys.has(std::string{prefix, letter}); };
    if (has('i') || has('o') || has('k') || (letter == 'w' && axes.empty())) {
      axes.push_back(read_axis(keys, letter, transposed));
    } else if (!axes.empty()) {
      axes.push_back(axes.back());
    }
  }
  return axes;
}

Case make_convolution(Combination& given, bool transposed) {
  static const Items names =
      split("g mb ic id ih iw oc od oh ow kd kh kw sd sh sw pd ph pw dd dh dw", ' ');
  const Keys keys(given.descriptor, names);
  detail::Layer layer{};
  layer.groups = keys.size("g", 1);
  Dims src{read_batch(given, keys.size("mb", 2)), keys.size("ic")};
  Dims dst{src[0], keys.size("oc")};
  Dims weights;
  if (keys.has("g")) weights.push_back(layer.groups);
  for (const std::int64_t channels : {dst[1], src[1]}) {
    weights.push_back(channels / std::max<std::int64_t>(layer.groups, 1));
  }
  for (const SpatialAxis& axis : read_axes(keys, transposed)) {
    src.push_back(axis.in);
    dst.push_back(axis.out);
    weights.push_back(axis.taps);
    layer.strides.push_back(axis.stride);
    layer.dilations.push_back(axis.dilation);
    layer.padding_begin.push_back(axis.padding_begin);
    layer.padding_end.push_back(axis.padding_end);
  }
  Case problem = read_layer(given, layer, src, weights, dst);
  problem.op =
      transposed
          ? operation_of<Deconvolution, DeconvolutionBackwardData, DeconvolutionBackwardWeights>(
                layer)
          : operation_of<Convolution, ConvolutionBackwardData, ConvolutionBackwardWeights>(layer);
  return problem;
}

/// All three name the same result, which Treadle computes directly.
void check_alg(std::string_view text) { read_choice(text, {"direct", "auto", "wino"}); }

}  // namespace

Driver convolution_driver() {
  return {layer_options({{"alg", "direct", check_alg}}),
          [](Combination& given) { return make_convolution(given, false); }};
}

Driver deconvolution_driver() {
  return {layer_options({{"alg", "direct", check_alg}}),
          [](Combination& given) { return make_convolution(given, true); }};
}

}  // namespace treadle::cli::benchdnn
