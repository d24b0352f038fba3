#include "benchdnn/contraction.hpp"

namespace treadle::cli::benchdnn {
namespace {

Case make_inner_product(Combination& given) {
  const Keys keys(given.descriptor, {"mb", "ic", "id", "ih", "iw", "oc"});
  Dims src{read_batch(given, keys.size("mb", 2)), keys.size("ic")};
  for (const std::int64_t size : keys.spatial('i')) src.push_back(size);
  Dims weights = src;
  weights[0] = keys.size("oc");
  detail::Layer layer{};
  Case problem = read_layer(given, layer, src, weights, {src[0], weights[0]});
  problem.op =
      operation_of<InnerProduct, InnerProductBackwardData, InnerProductBackwardWeights>(layer);
  return problem;
}

}  // namespace

Driver inner_product_driver() { return {layer_options({}), make_inner_product}; }

}  // namespace treadle::cli::benchdnn
