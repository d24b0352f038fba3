#pragma once

#include <variant>

#include "treadle/ops/binary.hpp"
#include "treadle/ops/concat.hpp"
#include "treadle/ops/eltwise.hpp"
#include "treadle/ops/group_norm.hpp"
#include "treadle/ops/reorder.hpp"
#include "treadle/ops/shuffle.hpp"
#include "treadle/ops/sum.hpp"

namespace treadle::detail {

using Operation = std::variant<GroupNorm, GroupNormBackward, Sum, Eltwise, EltwiseBackward, Binary,
                               Reorder, Concat, Shuffle, ShuffleBackward>;

}  // namespace treadle::detail
