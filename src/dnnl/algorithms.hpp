#pragma once

// oneDNN's algorithms as Treadle's. Each function refuses the algorithms of other primitives.

#include <oneapi/dnnl/dnnl_debug.h>

#include <initializer_list>
#include <string>
#include <utility>

#include "status.hpp"
#include "treadle/functions.hpp"

namespace treadle::onednn {

template <class Alg>
Alg translate(dnnl_alg_kind_t alg, std::initializer_list<std::pair<dnnl_alg_kind_t, Alg>> table) {
  for (const auto& [theirs, ours] : table) {
    if (theirs == alg) return ours;
  }
  invalid(std::string("the algorithm ") + dnnl_alg_kind2str(alg) + " is not one of this kind");
}

/// Whether an element-wise function's gradient is taken from its result.
inline bool uses_dst(dnnl_alg_kind_t alg) { return alg >= dnnl_eltwise_relu_use_dst_for_bwd; }

inline EltwiseAlg eltwise_alg(dnnl_alg_kind_t alg) {
  using enum EltwiseAlg;
  return translate<EltwiseAlg>(alg, {{dnnl_eltwise_abs, abs},
                                     {dnnl_eltwise_clip, clip},
                                     {dnnl_eltwise_clip_v2, clip_v2},
                                     {dnnl_eltwise_clip_v2_use_dst_for_bwd, clip_v2},
                                     {dnnl_eltwise_elu, elu},
                                     {dnnl_eltwise_elu_use_dst_for_bwd, elu},
                                     {dnnl_eltwise_exp, exp},
                                     {dnnl_eltwise_exp_use_dst_for_bwd, exp},
                                     {dnnl_eltwise_gelu_erf, gelu_erf},
                                     {dnnl_eltwise_gelu_tanh, gelu_tanh},
                                     {dnnl_eltwise_hardsigmoid, hardsigmoid},
                                     {dnnl_eltwise_hardswish, hardswish},
                                     {dnnl_eltwise_linear, linear},
                                     {dnnl_eltwise_log, log},
                                     {dnnl_eltwise_logistic, logistic},
                                     {dnnl_eltwise_logistic_use_dst_for_bwd, logistic},
                                     {dnnl_eltwise_mish, mish},
                                     {dnnl_eltwise_pow, pow},
                                     {dnnl_eltwise_relu, relu},
                                     {dnnl_eltwise_relu_use_dst_for_bwd, relu},
                                     {dnnl_eltwise_round, round},
                                     {dnnl_eltwise_soft_relu, soft_relu},
                                     {dnnl_eltwise_sqrt, sqrt},
                                     {dnnl_eltwise_sqrt_use_dst_for_bwd, sqrt},
                                     {dnnl_eltwise_square, square},
                                     {dnnl_eltwise_swish, swish},
                                     {dnnl_eltwise_tanh, tanh},
                                     {dnnl_eltwise_tanh_use_dst_for_bwd, tanh}});
}

inline BinaryAlg binary_alg(dnnl_alg_kind_t alg) {
  using enum BinaryAlg;
  return translate<BinaryAlg>(alg, {{dnnl_binary_add, add},
                                    {dnnl_binary_sub, sub},
                                    {dnnl_binary_mul, mul},
                                    {dnnl_binary_div, div},
                                    {dnnl_binary_min, min},
                                    {dnnl_binary_max, max},
                                    {dnnl_binary_eq, eq},
                                    {dnnl_binary_ne, ne},
                                    {dnnl_binary_lt, lt},
                                    {dnnl_binary_le, le},
                                    {dnnl_binary_gt, gt},
                                    {dnnl_binary_ge, ge},
                                    {dnnl_binary_select, select}});
}

}  // namespace treadle::onednn
