#pragma once

#include <variant>

#include "treadle/ops/binary.hpp"
#include "treadle/ops/eltwise.hpp"
#include "treadle/ops/group_norm.hpp"
#include "treadle/ops/lrn.hpp"
#include "treadle/ops/pooling.hpp"
#include "treadle/ops/reorder.hpp"
#include "treadle/ops/resampling.hpp"
#include "treadle/ops/sum.hpp"

namespace treadle::detail {

using Operation =
    std::variant<GroupNorm, GroupNormBackward, Sum, Eltwise, EltwiseBackward, Binary, Reorder,
                 Pooling, PoolingBackward, Resampling, ResamplingBackward, Lrn, LrnBackward>;

}  // namespace treadle::detail
