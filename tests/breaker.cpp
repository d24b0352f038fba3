#include "breaker.hpp"

#include <algorithm>
#include <type_traits>

#include "core/fail.hpp"

namespace treadle::test {
namespace {

using detail::text;
using Numbers = std::vector<std::int64_t>;

/// Every enum is a byte.
struct Member {
  const char* name;
  std::variant<TensorDesc*, std::vector<TensorDesc>*, Dims*, std::int64_t*, int*, AxisMask*, float*,
               bool*, unsigned char*, Activation*, PostOps*, Quantization*,
               std::vector<Quantization>*, std::vector<float>*>
      value;
};

template <class T>
void add_member(std::vector<Member>& members, const char* name, T& value) {
  if constexpr (std::is_enum_v<T>) {
    static_assert(sizeof value == 1);
    members.push_back({name, reinterpret_cast<unsigned char*>(&value)});
  } else {
    members.push_back({name, &value});
  }
}

template <class Op>
std::vector<Member> members_of(Op& op) {
  std::vector<Member> members;
#define M(name) \
  if constexpr (requires { op.name; }) add_member(members, #name, op.name);
  // clang-format off
  M(accumulate) M(activation) M(alg) M(alpha) M(axes) M(axis) M(beta) M(bias) M(ceil_mode) M(cell)
  M(condition) M(coordinates) M(data_scale) M(data_zero_point) M(diff_bias) M(diff_dst)
  M(diff_dst_iter) M(diff_dst_iter_c) M(diff_dst_layer) M(diff_residual) M(diff_slope) M(diff_src)
  M(diff_src_iter) M(diff_src_iter_c) M(diff_src_layer) M(diff_weights) M(diff_weights_deeper)
  M(diff_weights_iter) M(diff_weights_layer) M(dilations) M(direction) M(dst) M(dst_iter)
  M(dst_iter_c) M(dst_layer) M(dst_quantization) M(epsilon) M(full_window) M(function)
  M(group_size) M(groups) M(indices) M(join_each_layer) M(k) M(kernel) M(log) M(masked_rows) M(math)
  M(moments) M(negative_slope) M(normalized_axes) M(overflow) M(p) M(padding_begin) M(padding_end)
  M(parameter_type) M(post_ops) M(residual) M(rms) M(rounding) M(runtime_rows) M(save_indices)
  M(scales) M(size) M(slope) M(src) M(src0) M(src0_quantization) M(src1) M(src1_quantization)
  M(src_iter) M(src_iter_c) M(src_layer) M(src_quantization) M(src_quantizations) M(srcs)
  M(statistics) M(strides) M(sum) M(training) M(variable_lengths) M(weights) M(weights_deeper)
  M(weights_iter) M(weights_layer) M(weights_quantization) M(workspace)
#undef M
  return members;
  // clang-format on
}

std::vector<Member> all_members(detail::Operation& op) {
  return std::visit([](auto& typed) { return members_of(typed); }, op);
}

struct Anything {
  template <class T>
  operator T() const;
};

template <class Op, class... Values>
constexpr int count_members() {
  if constexpr (requires { Op{Values{}..., Anything{}}; }) {
    return count_members<Op, Values..., Anything>();
  }
  return sizeof...(Values);
}

class Breaker {
 public:
  Breaker(detail::Operation& op, RequestDraws& draws, RequestLog& log)
      : members_(all_members(op)), draws_(draws), log_(log) {
    for (const Member& member : members_) {
      std::visit([&](auto* value) { note_tensors(*value); }, member.value);
    }
  }

  void make_a_change() {
    if (draws_.one_in(3) && !tensors_.empty()) return resize_everywhere();
    const Member& member = draws_.among(members_);
    // A window's result would no longer fit, and nothing else would be checked.
    if (std::holds_alternative<Dims*>(member.value) && !draws_.one_in(4)) leave_out_a_result();
    log_.note(text("; {} ", member.name));
    std::visit([&](auto* value) { change(*value); }, member.value);
  }

 private:
  void note_tensors(auto& /*other*/) {}
  void note_tensors(TensorDesc& desc) {
    if (desc.rank() > 0) tensors_.push_back(&desc);
  }
  void note_tensors(std::vector<TensorDesc>& list) {
    for (TensorDesc& desc : list) note_tensors(desc);
  }
  void note_tensors(PostOps& post_ops) {
    for (PostOp& post_op : post_ops) {
      if (auto* binary = std::get_if<BinaryPostOp>(&post_op)) note_tensors(binary->operand);
      if (auto* prelu = std::get_if<PReluPostOp>(&post_op)) note_tensors(prelu->slope);
    }
  }

  static TensorDesc resized(const TensorDesc& desc, const Dims& dims) {
    return desc.is_any() ? TensorDesc::any(dims, desc.dtype()) : desc.dense(dims, desc.dtype());
  }

  /// Gives all axes of one size another, which keeps most operations valid.
  void resize_everywhere() {
    Dims model = draws_.among(tensors_)->dims();
    const std::int64_t from = model[draws_.below(model.size())];
    const std::int64_t to = std::max<std::int64_t>(draws_.hard_number(), 0);
    log_.note(text("; every size {} is {}", from, to));
    for (TensorDesc* desc : tensors_) {
      Numbers dims(desc->dims().begin(), desc->dims().end());
      std::ranges::replace(dims, from, to);
      if (Dims(dims) != desc->dims()) *desc = resized(*desc, dims);
    }
    if (draws_.one_in(2)) leave_out_a_result();
  }

  void leave_out_a_result() {
    const auto find = [&](std::string_view name) {
      const auto found = std::ranges::find(members_, name, &Member::name);
      return found != members_.end() ? &*found : nullptr;
    };
    const Member* result = find("dst");
    if (result == nullptr) result = find(find("weights") != nullptr ? "diff_src" : "diff_dst");
    if (result == nullptr) return;
    log_.note(text("; {} is left out", result->name));
    *std::get<TensorDesc*>(result->value) = {};
  }

  template <class Number>
    requires std::is_arithmetic_v<Number>
  void change(Number& number) {
    if constexpr (std::is_same_v<Number, bool>) {
      number = !number;
    } else if constexpr (std::is_same_v<Number, float>) {
      number = draws_.hard_real();
    } else if constexpr (sizeof number == 1) {
      number = draws_.below(draws_.one_in(4) ? 256 : draws_.one_in(2) ? 24 : 5);
    } else {
      number = static_cast<Number>(draws_.hard_number());
    }
    log_.note(text("is {}", +number));
  }

  template <class Enum>
    requires std::is_enum_v<Enum>
  void change(Enum& value) {
    change(reinterpret_cast<unsigned char&>(value));
  }

  template <class T>
  void change(std::optional<T>& value) {
    change(value.emplace());
  }

  template <class T>
  void change(std::vector<T>& list) {
    if (!list.empty() && !draws_.one_in(4)) {
      const int index = draws_.below(list.size());
      log_.note(text("[{}] ", index));
      return change(list[index]);
    }
    // Next to the list's own length, or to a limit.
    const std::array<std::size_t, 7> lengths{
        0, list.size() / 2, list.size() + 1, list.size() + 1, 32, 33, draws_.one_in(8) ? 4097U : 1};
    list.resize(draws_.among(lengths), list.empty() ? T{} : T(list.back()));
    log_.note(text("has {} entries", list.size()));
  }

  void change(Dims& dims) {
    Numbers values(dims.begin(), dims.end());
    if (!values.empty() && draws_.one_in(4)) {
      std::ranges::fill(values, draws_.hard_number());
      log_.note(text("are all {}", values[0]));
    } else if (values.empty() || draws_.one_in(4)) {
      values.resize(draws_.below(draws_.one_in(2) ? 6 : max_rank + 2), 1);
      log_.note(text("has {} values", values.size()));
    } else {
      const int axis = draws_.below(values.size());
      log_.note(text("[{}] ", axis));
      change(values[axis]);
    }
    dims = values;
  }

  void change(Activation& function) {
    const int part = draws_.below(3);
    log_.note(std::array{"alg ", "alpha ", "beta "}[part]);
    part == 0 ? change(function.alg) : change(part == 1 ? function.alpha : function.beta);
  }

  void change(Quantization& quantization) {
    const bool scale = draws_.one_in(2);
    log_.note(scale ? "scale " : "zero_point ");
    change(scale ? quantization.scale : quantization.zero_point);
  }

  void change(PostOp& post_op) {
    if (draws_.one_in(2)) {
      const TensorDesc operand = tensors_.empty() ? TensorDesc() : *draws_.among(tensors_);
      const PostOps kinds{relu(), BinaryPostOp{.operand = operand}, PReluPostOp{operand},
                          SumPostOp{}};
      post_op = draws_.among(kinds);
      log_.note(text("of kind {}, like {}, ", post_op.index(), to_string(operand.dims())));
    }
    std::visit([&](auto& typed) { change(typed); }, post_op);
  }
  void change(BinaryPostOp& binary) {
    draws_.one_in(3) ? change(binary.alg) : change(binary.operand);
  }
  void change(PReluPostOp& prelu) { change(prelu.slope); }
  void change(SumPostOp& sum) {
    draws_.one_in(2)   ? change(sum.dtype)
    : draws_.one_in(2) ? change(sum.scale)
                       : change(sum.zero_point);
  }

  void change(TensorDesc& desc) {
    if (!desc.given() && !tensors_.empty()) desc = *draws_.among(tensors_);
    Dims dims = desc.dims();
    Dims strides = desc.strides();
    DType type = desc.dtype();
    switch (draws_.below(8)) {
      case 0:
        log_.note("is left out");
        desc = {};
        return;
      case 1:
        log_.note("is any");
        desc = TensorDesc::any(dims, type);
        return;
      case 2:
      case 3:
        log_.note("dims ");
        change(dims);
        desc = dims.size() == desc.rank() ? resized(desc, dims) : TensorDesc(dims, type);
        return;
      case 4:
        log_.note("dtype ");
        change(type);
        desc = desc.is_any() ? TensorDesc::any(dims, type) : desc.dense(type);
        return;
      case 5: {
        const Block block{draws_.below(dims.size() + 2) - 1,
                          static_cast<int>(draws_.hard_number())};
        const std::vector blocks(draws_.one_in(4) ? 1 + draws_.below(max_blocks + 1) : 1, block);
        log_.note(text("has {} blocks of {} on axis {}", blocks.size(), block.size, block.axis));
        desc = TensorDesc::strided(dims, type, strides, blocks).dense(type);
        return;
      }
      default:
        log_.note("strides ");
        change(strides);
        desc = TensorDesc::strided(dims, type, strides, desc.blocks());
    }
  }

  std::vector<Member> members_;
  std::vector<TensorDesc*> tensors_;  // Those that have an axis.
  RequestDraws& draws_;
  RequestLog& log_;
};

}  // namespace

void break_operation(detail::Operation& op, RequestDraws& draws, RequestLog& log) {
  Breaker(op, draws, log).make_a_change();
}

std::vector<std::string> member_names(detail::Operation op) {
  std::vector<std::string> names;
  for (const Member& member : all_members(op)) names.emplace_back(member.name);
  return names;
}

int member_count(const detail::Operation& op) {
  return std::visit([]<class Op>(const Op&) { return count_members<Op>(); }, op);
}

}  // namespace treadle::test
