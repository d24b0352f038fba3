#pragma once

#include <cstdint>
#include <string_view>

#include "treadle/export.hpp"

namespace treadle {

/// docs/primitives.md gives the formulas and the meaning of alpha and beta.
enum class EltwiseAlg : std::uint8_t {
  abs,
  clip,
  clip_v2,
  elu,
  exp,
  gelu_erf,
  gelu_tanh,
  hardsigmoid,
  hardswish,
  linear,
  log,
  logistic,
  mish,
  pow,
  relu,
  round,
  soft_relu,
  sqrt,
  square,
  swish,
  tanh,
};

enum class BinaryAlg : std::uint8_t {
  add,
  sub,
  mul,
  div,
  min,
  max,
  eq,
  ne,
  lt,
  le,
  gt,
  ge,
  select
};

TREADLE_API std::string_view name(EltwiseAlg alg);
TREADLE_API std::string_view name(BinaryAlg alg);

/// An element-wise function with its parameters: a post-op, or the function of an `Eltwise`.
struct Activation {
  EltwiseAlg alg = EltwiseAlg::relu;
  float alpha = 0;
  float beta = 0;
};

// Those whose parameters have a usual value. Write the others as Activation{EltwiseAlg::tanh}.
constexpr Activation relu(float negative_slope = 0) { return {EltwiseAlg::relu, negative_slope}; }
constexpr Activation swish(float alpha = 1) { return {EltwiseAlg::swish, alpha}; }
constexpr Activation elu(float alpha = 1) { return {EltwiseAlg::elu, alpha}; }
constexpr Activation soft_relu(float alpha = 1) { return {EltwiseAlg::soft_relu, alpha}; }
constexpr Activation gelu_erf() { return {EltwiseAlg::gelu_erf}; }
constexpr Activation gelu_tanh() { return {EltwiseAlg::gelu_tanh}; }
constexpr Activation clip(float low, float high) { return {EltwiseAlg::clip, low, high}; }
constexpr Activation linear(float alpha, float beta) { return {EltwiseAlg::linear, alpha, beta}; }
constexpr Activation hardsigmoid(float alpha = 1.0F / 6, float beta = 0.5F) {
  return {EltwiseAlg::hardsigmoid, alpha, beta};
}
constexpr Activation hardswish(float alpha = 1.0F / 6, float beta = 0.5F) {
  return {EltwiseAlg::hardswish, alpha, beta};
}

}  // namespace treadle
