#pragma once

#include <variant>

#include "treadle/ops/batch_norm.hpp"
#include "treadle/ops/binary.hpp"
#include "treadle/ops/concat.hpp"
#include "treadle/ops/convolution.hpp"
#include "treadle/ops/deconvolution.hpp"
#include "treadle/ops/eltwise.hpp"
#include "treadle/ops/group_norm.hpp"
#include "treadle/ops/inner_product.hpp"
#include "treadle/ops/layer_norm.hpp"
#include "treadle/ops/lrn.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/pooling.hpp"
#include "treadle/ops/prelu.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/reorder.hpp"
#include "treadle/ops/resampling.hpp"
#include "treadle/ops/rnn.hpp"
#include "treadle/ops/shuffle.hpp"
#include "treadle/ops/softmax.hpp"
#include "treadle/ops/sum.hpp"

namespace treadle::detail {

using Operation =
    std::variant<GroupNorm, GroupNormBackward, Sum, Eltwise, EltwiseBackward, Binary, Reorder,
                 BatchNorm, BatchNormBackward, LayerNorm, LayerNormBackward, Softmax,
                 SoftmaxBackward, Reduction, PRelu, PReluBackward, Concat, Shuffle, ShuffleBackward,
                 Pooling, PoolingBackward, Resampling, ResamplingBackward, Lrn, LrnBackward, Matmul,
                 InnerProduct, InnerProductBackwardData, InnerProductBackwardWeights, Convolution,
                 ConvolutionBackwardData, ConvolutionBackwardWeights, Deconvolution,
                 DeconvolutionBackwardData, DeconvolutionBackwardWeights, Rnn, RnnBackward>;

}  // namespace treadle::detail
