#pragma once

#include <variant>

#include "treadle/ops/binary.hpp"
#include "treadle/ops/convolution.hpp"
#include "treadle/ops/deconvolution.hpp"
#include "treadle/ops/eltwise.hpp"
#include "treadle/ops/group_norm.hpp"
#include "treadle/ops/inner_product.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/reorder.hpp"
#include "treadle/ops/sum.hpp"

namespace treadle::detail {

using Operation =
    std::variant<GroupNorm, GroupNormBackward, Sum, Eltwise, EltwiseBackward, Binary, Reorder,
                 Matmul, InnerProduct, InnerProductBackwardData, InnerProductBackwardWeights,
                 Convolution, ConvolutionBackwardData, ConvolutionBackwardWeights, Deconvolution,
                 DeconvolutionBackwardData, DeconvolutionBackwardWeights>;

}  // namespace treadle::detail
