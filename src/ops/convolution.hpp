#pragma once

#include "ops/layer.hpp"
#include "treadle/ops/convolution.hpp"

namespace treadle::detail {

template <>
struct Traits<Convolution> : LayerTraits<Convolution, LayerKind::convolution, LayerPass::forward> {
  static constexpr std::string_view name = "convolution";
};

template <>
struct Traits<ConvolutionBackwardData>
    : LayerTraits<ConvolutionBackwardData, LayerKind::convolution, LayerPass::data> {
  static constexpr std::string_view name = "convolution_backward_data";
};

template <>
struct Traits<ConvolutionBackwardWeights>
    : LayerTraits<ConvolutionBackwardWeights, LayerKind::convolution, LayerPass::weights> {
  static constexpr std::string_view name = "convolution_backward_weights";
};

}  // namespace treadle::detail
