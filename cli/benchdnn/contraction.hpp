// What the drivers of matmul, inner product, convolution and deconvolution share.
#pragma once

#include <array>

#include "benchdnn/driver.hpp"
#include "ops/layer.hpp"

namespace treadle::cli::benchdnn {

/// `first`, then --dt, --bia-dt, the three tags and --strides, then `last`.
std::vector<Option> contraction_options(std::vector<Option> first, std::vector<Option> last);

/// Source, weights and destination.
using Types = std::array<DType, 3>;
Types read_types(std::string_view text);

/// Tensor number `index` of those three. The tag `any` leaves its layout to the plan.
TensorDesc read_tensor(Combination& given, int index, const Dims& dims, const Types& types);

/// The options of the three drivers that have a direction, and `more`.
std::vector<Option> layer_options(std::vector<Option> more);

/// Reads the direction, the tensors and the attributes into `layer`, which has the rest. Weights
/// lose their axis of groups if their tag has no room for it.
Case read_layer(Combination& given, detail::Layer& layer, const Dims& src, const Dims& weights,
                const Dims& dst);

/// The one of three operations that is the layer's pass.
template <class Forward, class BackwardData, class BackwardWeights>
detail::Operation operation_of(detail::Layer& layer) {
  switch (layer.pass) {
    case detail::LayerPass::forward: return layer.as<Forward>();
    case detail::LayerPass::data: return layer.as<BackwardData>();
    default: return layer.as<BackwardWeights>();
  }
}

}  // namespace treadle::cli::benchdnn
