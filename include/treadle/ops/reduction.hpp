#pragma once

#include <cstdint>
#include <string_view>

#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// In the four norms, S is the sum of |src|^p.
enum class ReductionAlg : std::uint8_t {
  sum,
  mean,
  min,
  max,
  mul,
  norm_lp_max,          ///< max(S, epsilon)^(1/p)
  norm_lp_sum,          ///< (S + epsilon)^(1/p)
  norm_lp_power_p_max,  ///< max(S, epsilon)
  norm_lp_power_p_sum,  ///< S + epsilon
};

TREADLE_API std::string_view name(ReductionAlg alg);

/// Reduces the source along the axes where `dst`, which has the same rank, has the size 1.
struct TREADLE_API Reduction {
  TensorDesc src{};
  TensorDesc dst{};  ///< Default: dense, with the source's type and order of axes.
  ReductionAlg alg = ReductionAlg::sum;
  AxisMask axes = 0;  ///< Those to reduce. They follow from `dst`, if that is given.
  float p = 2;
  float epsilon = 0;
  PostOps post_ops{};

  struct Args {
    const void* src = nullptr;
    void* dst = nullptr;
    PostOpOperands post_ops{};
  };
};

}  // namespace treadle
