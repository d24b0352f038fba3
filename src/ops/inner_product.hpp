#pragma once

#include "ops/layer.hpp"
#include "treadle/ops/inner_product.hpp"

namespace treadle::detail {

template <>
struct Traits<InnerProduct>
    : LayerTraits<InnerProduct, LayerKind::inner_product, LayerPass::forward> {
  static constexpr std::string_view name = "inner_product";
};

template <>
struct Traits<InnerProductBackwardData>
    : LayerTraits<InnerProductBackwardData, LayerKind::inner_product, LayerPass::data> {
  static constexpr std::string_view name = "inner_product_backward_data";
};

template <>
struct Traits<InnerProductBackwardWeights>
    : LayerTraits<InnerProductBackwardWeights, LayerKind::inner_product, LayerPass::weights> {
  static constexpr std::string_view name = "inner_product_backward_weights";
};

}  // namespace treadle::detail
