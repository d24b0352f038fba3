#pragma once

// What the core knows of each operation. `Traits<Op>` has:
//   name       as messages give it
//   Slot       the order of its pointers
//   fields     references to those pointers in an `Op::Args`
//   complete   validates, and infers the descriptors that were left out
//   arguments  each slot's descriptor and use
//   problem    what the engines' lists are asked
//   line       a call as a problem line of the `treadle` command

#include "ops/batch_norm.hpp"
#include "ops/binary.hpp"
#include "ops/concat.hpp"
#include "ops/convolution.hpp"
#include "ops/deconvolution.hpp"
#include "ops/eltwise.hpp"
#include "ops/group_norm.hpp"
#include "ops/inner_product.hpp"
#include "ops/layer_norm.hpp"
#include "ops/lrn.hpp"
#include "ops/matmul.hpp"
#include "ops/pooling.hpp"
#include "ops/prelu.hpp"
#include "ops/reduction.hpp"
#include "ops/reorder.hpp"
#include "ops/resampling.hpp"
#include "ops/rnn.hpp"
#include "ops/shuffle.hpp"
#include "ops/softmax.hpp"
#include "ops/sum.hpp"
