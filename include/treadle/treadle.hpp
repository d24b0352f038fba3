#pragma once

// The whole library, but for <treadle/convert.hpp> and the interop headers <treadle/sycl.hpp> and
// <treadle/cuda.hpp>.

#include "treadle/engine.hpp"
#include "treadle/error.hpp"
#include "treadle/numeric/types.hpp"
#include "treadle/ops/binary.hpp"
#include "treadle/ops/convolution.hpp"
#include "treadle/ops/deconvolution.hpp"
#include "treadle/ops/eltwise.hpp"
#include "treadle/ops/group_norm.hpp"
#include "treadle/ops/inner_product.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/reorder.hpp"
#include "treadle/ops/sum.hpp"
#include "treadle/plan.hpp"
#include "treadle/tensor.hpp"
#include "treadle/transfer.hpp"
