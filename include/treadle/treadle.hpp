#pragma once

// The whole library, but for <treadle/convert.hpp> and the interop headers <treadle/sycl.hpp> and
// <treadle/cuda.hpp>.

#include "treadle/engine.hpp"
#include "treadle/error.hpp"
#include "treadle/numeric/types.hpp"
#include "treadle/ops/batch_norm.hpp"
#include "treadle/ops/binary.hpp"
#include "treadle/ops/concat.hpp"
#include "treadle/ops/eltwise.hpp"
#include "treadle/ops/group_norm.hpp"
#include "treadle/ops/layer_norm.hpp"
#include "treadle/ops/lrn.hpp"
#include "treadle/ops/pooling.hpp"
#include "treadle/ops/prelu.hpp"
#include "treadle/ops/reduction.hpp"
#include "treadle/ops/reorder.hpp"
#include "treadle/ops/resampling.hpp"
#include "treadle/ops/shuffle.hpp"
#include "treadle/ops/softmax.hpp"
#include "treadle/ops/sum.hpp"
#include "treadle/plan.hpp"
#include "treadle/tensor.hpp"
#include "treadle/transfer.hpp"
