#include "benchdnn/attributes.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <string>

namespace treadle::cli::benchdnn {
namespace {

bool starts_with_digit(std::string_view text) {
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text.front())) != 0;
}

/// The entries of `A+B+C`. The plus sign of an exponent separates nothing.
Items entries(std::string_view text) {
  Items found;
  if (text.empty()) return found;
  for (const std::string_view piece : split(text, '+')) {
    if (!found.empty() && starts_with_digit(piece)) {
      found.back() = {found.back().data(), found.back().size() + 1 + piece.size()};
    } else {
      found.push_back(piece);
    }
  }
  return found;
}

/// A number, or the name of a policy.
AxisMask read_mask(std::string_view text, int rank, AxisMask per_oc = per_axis(1)) {
  if (starts_with_digit(text)) return read_int32(text);
  static const Items policies{"common",    "host_scalar", "per_oc",    "per_ocic",  "per_dim_0",
                              "per_dim_1", "per_dim_01",  "per_dim_2", "per_dim_3", "per_tensor"};
  const std::array<AxisMask, 10> masks{0, 0, per_oc, per_oc | per_oc >> 1, 1, 2,
                                       3, 4, 8,      per_axis(rank) - 1};
  const std::string policy = lowercase(text);
  if (policy == "mx" || policy == "dynamic_fp") unsupported("Treadle has no {} scales", policy);
  return masks.at(read_choice(text, policies));
}

/// A post-op's operand. With no `dst`, as when an option is checked, there is no tensor to make.
TensorDesc read_operand(const TensorDesc& dst, std::string_view type, std::string_view mask,
                        std::string_view tag) {
  const DType dtype = read_type(type).value_or(DType::f32);
  const AxisMask axes = mask.empty() ? per_tensor : read_mask(mask, dst.rank());
  if (!dst.given()) {
    check_tag(tag);
    return {};
  }
  Dims dims = dst.dims();
  for (int axis = 0; axis < dims.size(); ++axis) {
    if ((axes & per_axis(axis)) == 0) dims[axis] = 1;
  }
  return tensor(dims, dtype, tag, dst);
}

PostOp read_post_op(std::string_view text, const TensorDesc& dst) {
  const Items parts = read_items(text, 5);
  const std::string kind = lowercase(parts[0]);
  const auto number = [&](std::size_t i, float fallback) {
    return i < parts.size() ? read_float(parts[i]) : fallback;
  };
  if (kind == "sum") {
    read_items(text, 4);
    return SumPostOp{number(1, 1), parts.size() > 2 ? read_int32(parts[2]) : 0,
                     read_type(item(parts, 3))};
  }
  if (kind == "prelu") {
    read_items(text, 4);
    // oneDNN keeps the slopes channels last.
    const std::string_view tag = parts.size() > 3 ? parts[3] : "axb";
    return PReluPostOp{read_operand(dst, item(parts, 2), item(parts, 1), tag)};
  }
  // Like benchdnn, this passes over what follows beta: older files have a scale there.
  if (const auto name = find_eltwise(kind))
    return Activation{name->alg, number(1, 0), number(2, 0)};
  const auto alg = find_binary(kind);
  if (kind == "dw" || alg == BinaryAlg::select) unsupported("Treadle has no {} post-op", kind);
  if (!alg) bad_value("'{}' must be sum, prelu, or an eltwise or binary algorithm", parts[0]);
  const std::string tag = with_strides(item(parts, 3), item(parts, 4));
  return BinaryPostOp{*alg, read_operand(dst, item(parts, 1), item(parts, 2), tag)};
}

void check_post_ops(std::string_view text) {
  for (const std::string_view entry : entries(text)) read_post_op(entry, {});
}

/// ARG:POLICY[:VALUE][:TYPE[:GROUPS]], where only a policy of one element has a value.
struct QuantizationEntry {
  std::string_view argument;
  std::string_view policy;
  std::optional<double> value{};
};

QuantizationEntry read_entry(std::string_view text, DType type) {
  const Items parts = read_items(text, 5);
  if (parts.size() < 2) bad_value("'{}' must be ARG:POLICY, such as src:common:2", text);
  if (!parts[0].starts_with("msrc") && !parts[0].starts_with("attr_post_op_dw_")) {
    read_choice(parts[0], {"src", "src0", "src1", "wei", "dst"});
  }
  QuantizationEntry entry{parts[0], parts[1]};
  std::size_t next = 2;
  if (read_mask(entry.policy, max_rank) == per_tensor && parts.size() > next) {
    const std::string_view value = parts[next++];
    entry.value = is_integer(type) ? static_cast<double>(read_int32(value)) : read_float(value);
  }
  const std::string_view what = is_integer(type) ? "zero points" : "scales";
  if (read_type(item(parts, next)).value_or(type) != type) {
    unsupported("Treadle's {} are {}, not {}", what, name(type), parts[next]);
  }
  if (!item(parts, next + 1).empty()) unsupported("Treadle has no groups in {}", what);
  return entry;
}

template <DType type>
void check_entries(std::string_view text) {
  for (const std::string_view entry : entries(text)) read_entry(entry, type);
}

struct RoundingEntry {
  Rounding rounding = Rounding::nearest_even;
  std::optional<std::int64_t> seed{};
};

RoundingEntry read_rounding_entry(std::string_view text) {
  // In the order of `Rounding`. benchdnn calls the first one `environment`.
  static const Items modes{"nearest_even", "toward_zero", "up", "down", "stochastic"};
  RoundingEntry result;
  for (const std::string_view entry : entries(text)) {
    const Items parts = read_items(entry, 3);
    if (read_choice(parts[0], {"dst", "diff_src", "diff_wei"}) != 0) {
      unsupported("Treadle has a rounding mode for dst only");
    }
    if (lowercase(item(parts, 1)) != "environment") {
      result.rounding = static_cast<Rounding>(read_choice(item(parts, 1), modes));
    }
    if (parts.size() > 2) result.seed = read_size(parts[2]);
  }
  return result;
}

void accept(std::string_view /*item*/) {}

}  // namespace

MathMode read_math_mode(std::string_view text) {
  // What follows a colon lets integer weights be widened, which Treadle always does.
  return static_cast<MathMode>(
      read_choice(read_items(text, 2)[0], {"strict", "tf32", "f16", "bf16", "any"}));
}

std::vector<Option> attribute_options() {
  return {{"attr-scales", "", check_entries<DType::f32>},
          {"attr-zero-points", "", check_entries<DType::s32>},
          {"attr-precomputed-reductions", "", accept},
          {"attr-post-ops", "", check_post_ops},
          {"attr-fpmath", "strict", valid<read_math_mode>},
          {"attr-dropout", "", accept},
          {"attr-rounding-mode", "", valid<read_rounding_entry>}};
}

PostOps read_post_ops(Combination& given, const TensorDesc& dst) {
  PostOps post_ops;
  for (const std::string_view entry : entries(given["attr-post-ops"])) {
    post_ops.push_back(read_post_op(entry, dst));
  }
  return post_ops;
}

void read_quantization(Combination& given, std::initializer_list<Quantized> tensors,
                       Case& problem) {
  // To benchdnn, src and src0 are one argument, and the weights are wei.
  const auto plain = [](std::string_view name) {
    const std::string lower = lowercase(name);
    return lower == "src0" ? "src" : lower == "weights" ? "wei" : lower;
  };
  const auto read = [&](std::string_view option, DType type, std::string_view field, auto member) {
    for (const std::string_view text : entries(given[option])) {
      const QuantizationEntry entry = read_entry(text, type);
      const auto target = std::ranges::find_if(tensors, [&](const Quantized& candidate) {
        return plain(candidate.name) == plain(entry.argument);
      });
      if (target == tensors.end()) unsupported("{} has no {} here", entry.argument, field);
      target->quantization.*member = read_mask(entry.policy, target->tensor.rank(), target->per_oc);
      const std::string argument = text_of("{}_quantization.{}", target->name, field);
      problem.constants.erase(argument);
      if (entry.value) problem.constants[argument] = *entry.value;
    }
  };
  read("attr-scales", DType::f32, "scale", &Quantization::scale);
  read("attr-zero-points", DType::s32, "zero_point", &Quantization::zero_point);
}

Rounding read_rounding(Combination& given, Case& problem) {
  const RoundingEntry entry = read_rounding_entry(given["attr-rounding-mode"]);
  if (entry.seed && entry.rounding == Rounding::stochastic) {
    problem.constants["seed"] = static_cast<double>(*entry.seed);
  }
  return entry.rounding;
}

}  // namespace treadle::cli::benchdnn
