#include <array>

#include "treadle/dtype.hpp"
#include "treadle/error.hpp"
#include "treadle/functions.hpp"
#include "treadle/ops/reduction.hpp"

namespace treadle {
namespace {

template <class Enum, std::size_t N>
std::string_view look_up(const std::array<const char*, N>& names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < N ? names[index] : "unknown";
}

}  // namespace

Error::Error(ErrorCode code, const std::string& message)
    : std::runtime_error(message), code_(code) {}

std::string_view name(DType type) {
  static constexpr std::array names{"f32", "bf16", "f16", "s32", "s8", "u8", "e4m3", "e5m2", "f64"};
  return look_up(names, type);
}

std::string_view name(EltwiseAlg alg) {
  static constexpr std::array names{
      "abs",         "clip",      "clip_v2",   "elu",  "exp",      "gelu_erf", "gelu_tanh",
      "hardsigmoid", "hardswish", "linear",    "log",  "logistic", "mish",     "pow",
      "relu",        "round",     "soft_relu", "sqrt", "square",   "swish",    "tanh"};
  return look_up(names, alg);
}

std::string_view name(BinaryAlg alg) {
  static constexpr std::array names{"add", "sub", "mul", "div", "min", "max",   "eq",
                                    "ne",  "lt",  "le",  "gt",  "ge",  "select"};
  return look_up(names, alg);
}

std::string_view name(ReductionAlg alg) {
  static constexpr std::array names{"sum",
                                    "mean",
                                    "min",
                                    "max",
                                    "mul",
                                    "norm_lp_max",
                                    "norm_lp_sum",
                                    "norm_lp_power_p_max",
                                    "norm_lp_power_p_sum"};
  return look_up(names, alg);
}

}  // namespace treadle
