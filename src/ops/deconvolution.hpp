#pragma once

#include "ops/layer.hpp"
#include "treadle/ops/deconvolution.hpp"

namespace treadle::detail {

template <>
struct Traits<Deconvolution>
    : LayerTraits<Deconvolution, LayerKind::deconvolution, LayerPass::forward> {
  static constexpr std::string_view name = "deconvolution";
};

template <>
struct Traits<DeconvolutionBackwardData>
    : LayerTraits<DeconvolutionBackwardData, LayerKind::deconvolution, LayerPass::data> {
  static constexpr std::string_view name = "deconvolution_backward_data";
};

template <>
struct Traits<DeconvolutionBackwardWeights>
    : LayerTraits<DeconvolutionBackwardWeights, LayerKind::deconvolution, LayerPass::weights> {
  static constexpr std::string_view name = "deconvolution_backward_weights";
};

}  // namespace treadle::detail
