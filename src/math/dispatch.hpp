#pragma once

// From a run-time enum to a template argument, for the host and for kernels.

#include <cstdint>
#include <type_traits>

#include "treadle/dtype.hpp"
#include "treadle/functions.hpp"
#include "treadle/numeric/types.hpp"

#ifdef __CUDACC__
// Visitors are host or device code, and nvcc would want each to be both.
#define TREADLE_DISPATCH _Pragma("nv_exec_check_disable")
#else
#define TREADLE_DISPATCH
#endif

#define TREADLE_INLINE TREADLE_HOST_DEVICE __attribute__((always_inline)) inline

namespace treadle::detail {

template <auto Value>
struct Constant {
  static constexpr auto value = Value;
};

template <class T>
struct Type {
  using type = T;
};

/// Visits one of the three types that gradients have.
TREADLE_DISPATCH
template <class Visit>
TREADLE_INLINE auto with_float_type(DType type, const Visit& visit) {
  switch (type) {
    case DType::bf16: return visit(Type<bfloat16>{});
    case DType::f16: return visit(Type<half>{});
    default: return visit(Type<float>{});
  }
}

/// Visits one of the six types that every primitive takes.
TREADLE_DISPATCH
template <class Visit>
TREADLE_INLINE auto with_common_type(DType type, const Visit& visit) {
  switch (type) {
    case DType::s32: return visit(Type<std::int32_t>{});
    case DType::s8: return visit(Type<std::int8_t>{});
    case DType::u8: return visit(Type<std::uint8_t>{});
    default: return with_float_type(type, visit);
  }
}

/// Visits any type. A kernel that names `double` needs a device that has it, so f64 is optional.
TREADLE_DISPATCH
template <bool WithDouble = true, class Visit>
TREADLE_INLINE auto with_type(DType type, const Visit& visit) {
  if constexpr (WithDouble) {
    if (type == DType::f64) return visit(Type<double>{});
  }
  switch (type) {
    case DType::e4m3: return visit(Type<e4m3>{});
    case DType::e5m2: return visit(Type<e5m2>{});
    default: return with_common_type(type, visit);
  }
}

TREADLE_DISPATCH
template <class Visit>
TREADLE_INLINE auto with_rounding(Rounding rounding, const Visit& visit) {
  switch (rounding) {
    case Rounding::toward_zero: return visit(Constant<Rounding::toward_zero>{});
    case Rounding::up: return visit(Constant<Rounding::up>{});
    case Rounding::down: return visit(Constant<Rounding::down>{});
    case Rounding::stochastic: return visit(Constant<Rounding::stochastic>{});
    default: return visit(Constant<Rounding::nearest_even>{});
  }
}

/// Visits one of the functions that are plain arithmetic, and so exist for doubles and integers.
TREADLE_DISPATCH
template <class Visit>
TREADLE_INLINE auto with_arithmetic_alg(EltwiseAlg alg, const Visit& visit) {
  switch (alg) {
    case EltwiseAlg::abs: return visit(Constant<EltwiseAlg::abs>{});
    case EltwiseAlg::clip: return visit(Constant<EltwiseAlg::clip>{});
    case EltwiseAlg::clip_v2: return visit(Constant<EltwiseAlg::clip_v2>{});
    case EltwiseAlg::linear: return visit(Constant<EltwiseAlg::linear>{});
    case EltwiseAlg::round: return visit(Constant<EltwiseAlg::round>{});
    case EltwiseAlg::square: return visit(Constant<EltwiseAlg::square>{});
    default: return visit(Constant<EltwiseAlg::relu>{});
  }
}

TREADLE_DISPATCH
template <class Visit>
TREADLE_INLINE auto with_alg(EltwiseAlg alg, const Visit& visit) {
  switch (alg) {
    case EltwiseAlg::elu: return visit(Constant<EltwiseAlg::elu>{});
    case EltwiseAlg::exp: return visit(Constant<EltwiseAlg::exp>{});
    case EltwiseAlg::gelu_erf: return visit(Constant<EltwiseAlg::gelu_erf>{});
    case EltwiseAlg::gelu_tanh: return visit(Constant<EltwiseAlg::gelu_tanh>{});
    case EltwiseAlg::hardsigmoid: return visit(Constant<EltwiseAlg::hardsigmoid>{});
    case EltwiseAlg::hardswish: return visit(Constant<EltwiseAlg::hardswish>{});
    case EltwiseAlg::log: return visit(Constant<EltwiseAlg::log>{});
    case EltwiseAlg::logistic: return visit(Constant<EltwiseAlg::logistic>{});
    case EltwiseAlg::mish: return visit(Constant<EltwiseAlg::mish>{});
    case EltwiseAlg::pow: return visit(Constant<EltwiseAlg::pow>{});
    case EltwiseAlg::soft_relu: return visit(Constant<EltwiseAlg::soft_relu>{});
    case EltwiseAlg::sqrt: return visit(Constant<EltwiseAlg::sqrt>{});
    case EltwiseAlg::swish: return visit(Constant<EltwiseAlg::swish>{});
    case EltwiseAlg::tanh: return visit(Constant<EltwiseAlg::tanh>{});
    default: return with_arithmetic_alg(alg, visit);
  }
}

/// Visits any alg but select, which has three inputs.
TREADLE_DISPATCH
template <class Visit>
TREADLE_INLINE auto with_alg(BinaryAlg alg, const Visit& visit) {
  switch (alg) {
    case BinaryAlg::sub: return visit(Constant<BinaryAlg::sub>{});
    case BinaryAlg::mul: return visit(Constant<BinaryAlg::mul>{});
    case BinaryAlg::div: return visit(Constant<BinaryAlg::div>{});
    case BinaryAlg::min: return visit(Constant<BinaryAlg::min>{});
    case BinaryAlg::max: return visit(Constant<BinaryAlg::max>{});
    case BinaryAlg::eq: return visit(Constant<BinaryAlg::eq>{});
    case BinaryAlg::ne: return visit(Constant<BinaryAlg::ne>{});
    case BinaryAlg::lt: return visit(Constant<BinaryAlg::lt>{});
    case BinaryAlg::le: return visit(Constant<BinaryAlg::le>{});
    case BinaryAlg::gt: return visit(Constant<BinaryAlg::gt>{});
    case BinaryAlg::ge: return visit(Constant<BinaryAlg::ge>{});
    default: return visit(Constant<BinaryAlg::add>{});
  }
}

}  // namespace treadle::detail
