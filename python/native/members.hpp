#pragma once

// From a Python dict to an operation's struct. Keys are the members' names. Enumerators are
// strings, and a tensor is (shape, strides, type).

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "core/operation.hpp"

namespace treadle::python {

namespace nb = nanobind;

/// In the order of the enumerators.
using Names = std::vector<std::string_view>;

template <class Enum>
Names names_up_to(Enum last) {
  Names names;
  for (int i = 0; i <= static_cast<int>(last); ++i) names.push_back(name(static_cast<Enum>(i)));
  return names;
}

inline Names names_of(DType) { return names_up_to(DType::f64); }
inline Names names_of(EltwiseAlg) { return names_up_to(EltwiseAlg::tanh); }
inline Names names_of(BinaryAlg) { return names_up_to(BinaryAlg::select); }
inline Names names_of(ReductionAlg) { return names_up_to(ReductionAlg::norm_lp_power_p_sum); }
inline Names names_of(Coordinates) { return {"half_pixel", "align_corners", "asymmetric"}; }
inline Names names_of(LrnAlg) { return {"across_channels", "within_channel"}; }
inline Names names_of(MaskedRows) { return {"nan", "zero"}; }
inline Names names_of(MathMode) { return {"strict", "tf32", "f16", "bf16", "any"}; }
inline Names names_of(Overflow) { return {"standard", "saturate"}; }
inline Names names_of(PoolingAlg) { return {"max", "average", "average_with_padding"}; }
inline Names names_of(ResamplingAlg) { return {"nearest", "linear"}; }
inline Names names_of(RnnActivation) { return {"tanh", "relu", "logistic"}; }
inline Names names_of(RnnCell) { return {"vanilla", "lstm", "gru", "lbr_gru"}; }
inline Names names_of(RnnDirection) { return {"left_to_right", "right_to_left", "concat", "sum"}; }
inline Names names_of(Rounding) {
  return {"nearest_even", "toward_zero", "up", "down", "stochastic"};
}
inline Names names_of(Statistics) { return {"computed", "supplied"}; }

/// Reads the value of one member, and names it in errors.
struct Reader {
  std::string_view primitive;
  std::string_view member;

  [[noreturn]] void refuse(nb::handle value, std::string_view wanted) const {
    detail::invalid("{}: {} is {}; it must be {}", primitive, member,
                    std::string_view(nb::repr(value).c_str()), wanted);
  }

  template <class Number>
    requires std::is_arithmetic_v<Number>
  void read(nb::handle value, Number& number) const {
    // The cast alone would parse a string.
    if (PyNumber_Check(value.ptr()) != 0 && nb::try_cast(value, number)) return;
    refuse(value, std::is_same_v<Number, bool>       ? "True or False"
                  : std::is_floating_point_v<Number> ? "a number"
                  : sizeof number == 8               ? "an integer of 64 bits"
                                                     : "an integer of 32 bits");
  }

  template <class Enum>
    requires std::is_enum_v<Enum>
  void read(nb::handle value, Enum& choice) const {
    choice = static_cast<Enum>(choose(value, names_of(choice)));
  }

  template <class T>
  void read(nb::handle value, std::optional<T>& optional) const {
    if (!value.is_none()) read(value, optional.emplace());
  }

  template <class T>
  void read(nb::handle value, std::vector<T>& list) const {
    for (const nb::handle item : value) read(item, list.emplace_back());
  }

  void read(nb::handle value, Dims& dims) const { dims = get<std::vector<std::int64_t>>(value); }

  void read(nb::handle value, TensorDesc& desc) const {
    desc = TensorDesc::strided(get<Dims>(value[0]), get<DType>(value[2]), get<Dims>(value[1]));
  }

  /// (mask of the scale, mask of the zero point)
  void read(nb::handle value, Quantization& quantization) const {
    read(value[0], quantization.scale);
    read(value[1], quantization.zero_point);
  }

  /// (name, alpha, beta)
  void read(nb::handle value, Activation& function) const {
    function = {get<EltwiseAlg>(value[0]), get<float>(value[1]), get<float>(value[2])};
  }

  /// An activation, ("sum", scale, zero point), ("prelu", tensor) or (binary alg, tensor).
  void read(nb::handle value, PostOp& post_op) const {
    const auto kind = nb::cast<std::string_view>(value[0]);
    if (kind == "sum") {
      post_op = SumPostOp{get<float>(value[1]), get<std::int32_t>(value[2])};
    } else if (kind == "prelu") {
      post_op = PReluPostOp{get<TensorDesc>(value[1])};
    } else if (nb::len(value) == 2) {
      post_op = BinaryPostOp{get<BinaryAlg>(value[0]), get<TensorDesc>(value[1])};
    } else {
      post_op = get<Activation>(value);
    }
  }

  template <class T>
  T get(nb::handle value) const {
    T result{};
    read(value, result);
    return result;
  }

  std::ptrdiff_t choose(nb::handle value, const Names& names) const {
    std::string_view given;
    nb::try_cast(value, given);
    const auto found = std::ranges::find(names, given);
    if (found != names.end()) return found - names.begin();
    std::string list;
    for (const std::string_view name : names) (list += list.empty() ? "one of " : ", ") += name;
    refuse(value, list);
  }
};

/// Calls `visit(name, member)` for each member that Python may set.
template <class Op, class Visit>
void visit_members(Op& op, const Visit& visit) {
  // C++20 can't list a struct's members, so every name is tried on every operation.
#define MEMBER(name) \
  if constexpr (requires { op.name; }) visit(#name, op.name);
  // clang-format off
  MEMBER(accumulate) MEMBER(activation) MEMBER(alg) MEMBER(alpha) MEMBER(axes) MEMBER(axis)
  MEMBER(beta) MEMBER(bias) MEMBER(ceil_mode) MEMBER(cell) MEMBER(condition) MEMBER(coordinates)
  MEMBER(data_scale) MEMBER(data_zero_point) MEMBER(diff_bias) MEMBER(diff_dst)
  MEMBER(diff_dst_iter) MEMBER(diff_dst_iter_c) MEMBER(diff_dst_layer) MEMBER(diff_residual)
  MEMBER(diff_slope) MEMBER(diff_src) MEMBER(diff_src_iter) MEMBER(diff_src_iter_c)
  MEMBER(diff_src_layer) MEMBER(diff_weights) MEMBER(diff_weights_deeper) MEMBER(diff_weights_iter)
  MEMBER(diff_weights_layer) MEMBER(dilations) MEMBER(direction) MEMBER(dst) MEMBER(dst_iter)
  MEMBER(dst_iter_c) MEMBER(dst_layer) MEMBER(dst_quantization) MEMBER(epsilon) MEMBER(full_window)
  MEMBER(function) MEMBER(group_size) MEMBER(groups) MEMBER(indices) MEMBER(join_each_layer)
  MEMBER(k) MEMBER(kernel) MEMBER(log) MEMBER(masked_rows) MEMBER(math) MEMBER(negative_slope)
  MEMBER(normalized_axes) MEMBER(overflow) MEMBER(p) MEMBER(padding_begin) MEMBER(padding_end)
  MEMBER(parameter_type) MEMBER(post_ops) MEMBER(residual) MEMBER(rms) MEMBER(rounding)
  MEMBER(save_indices) MEMBER(scales) MEMBER(size) MEMBER(slope) MEMBER(src) MEMBER(src0)
  MEMBER(src0_quantization) MEMBER(src1) MEMBER(src1_quantization) MEMBER(src_iter)
  MEMBER(src_iter_c) MEMBER(src_layer) MEMBER(src_quantization) MEMBER(src_quantizations)
  MEMBER(srcs) MEMBER(statistics) MEMBER(strides) MEMBER(sum) MEMBER(training)
  MEMBER(variable_lengths) MEMBER(weights) MEMBER(weights_deeper) MEMBER(weights_iter)
  MEMBER(weights_layer) MEMBER(weights_quantization)
  // clang-format on
#undef MEMBER
}

}  // namespace treadle::python
