#include "draft.hpp"

#include <algorithm>

#include "ops/common.hpp"

namespace treadle::cli {
namespace {

constexpr std::string_view float_types = "f32 bf16 f16";
constexpr std::string_view common_types = "f32 f32 bf16 f16 s32 s8 u8";

/// Most problems are small, since the reference's time grows with them. The few large ones are for
/// the kernels that share a sum among work-groups, or want the device full.
std::int64_t draw_budget(Dice& dice) {
  const int thousandth = dice.below(1000);
  if (thousandth < 550) return std::int64_t{1} << dice.between(7, 11);
  if (thousandth < 900) return 1 << 13;
  if (thousandth < 985) return 1 << 15;
  return thousandth < 999 ? 1 << 18 : 1 << 21;
}

void join(std::string& list, const std::string& entry) {
  list += (list.empty() ? "" : "+") + entry;
}

/// Whether padding or gaps leave the tensor small enough.
bool is_compact(const Dims& dims, const std::string& tag) {
  const TensorDesc desc(dims, DType::u8, tag);
  return desc.bytes() <= static_cast<std::size_t>(4 * desc.elements() + (1 << 15));
}

}  // namespace

Draft::Draft(std::uint64_t key)
    : Dice(key),
      odds_(static_cast<int>(pick({40, 12, 5, 2}))),
      budget_(draw_budget(*this)),
      has_whole_vectors_(one_in(2)),
      type_(word(one_in(4) ? "s32 s8 u8" : float_types)),
      float_type_(type_[0] == 'f' || type_[0] == 'b' ? type_ : word(float_types)),
      tag_(word(one_in(6) ? "aBx4b aBx8b aBx16b aBx16b ABx16a16b" : "abx axb")) {}

Draft& Draft::operator<<(std::string_view text) {
  line_ += text;
  return *this;
}

Draft& Draft::operator<<(std::int64_t number) { return *this << std::to_string(number); }
Draft& Draft::operator<<(const Dims& dims) { return *this << detail::shape_text(dims); }

std::int64_t Draft::extent(std::int64_t size) {
  if (odd() && one_in(40)) return 0;
  if (!has_whole_vectors_ || size < 4) return size;
  const std::int64_t unit = size < 8 ? 4 : size < 16 ? 8 : pick({8, 16});
  return size / unit * unit;
}

Dims Draft::dims(int rank, std::int64_t share) {
  Dims dims = shape(rank, budget_ / share);
  for (int axis = 0; axis < rank; ++axis) dims[axis] = extent(dims[axis]);
  return dims;
}

int Draft::rank(int least) {
  if (odd() && one_in(3)) return static_cast<int>(between(least, max_rank));
  return std::max(least, static_cast<int>(pick({1, 2, 2, 3, 3, 4, 4, 5})));
}

int Draft::mask(int rank) {
  const int all = (1 << rank) - 1;
  if (odd()) return below(all + 1);
  return static_cast<int>(pick({0, all, all, 2, 1 << below(rank + 1), (all + 1) / 2})) & all;
}

Dims Draft::broadcast(const Dims& dims) { return detail::along(dims, mask(dims.size())); }

std::string Draft::type() { return odd() ? word(common_types) : type_; }
std::string Draft::float_type() { return odd() ? word(float_types) : float_type_; }

std::string Draft::type_as_wide_as(const std::string& type) {
  if (!odd()) return type;
  if (type.ends_with("16")) return word("bf16 f16");
  return type == "s8" || type == "u8" ? word("s8 u8") : type;
}

std::string Draft::tag(const Dims& dims, Role role) {
  if (dims.size() == 0) return "abx";
  std::string tag = odd() ? dense_tag(dims) : tag_;
  if (tag == tag_ && (dims.size() < 2 || !is_compact(dims, tag))) tag = "abx";
  return odd() && one_in(2) ? with_strides(dims, tag, role) : tag;
}

std::string Draft::dense_tag(const Dims& dims, int whole_axis) {
  const int rank = dims.size();
  std::string plain =
      TensorDesc(std::vector<std::int64_t>(rank, 2), DType::u8, word("abx axb")).tag();
  if (one_in(2)) {
    plain.clear();
    for (const int axis : permutation(rank)) plain += static_cast<char>('a' + axis);
  }
  std::string tag = plain;
  for (std::int64_t blocks = pick({0, 0, 0, 0, 1, 1, 2, 3}); blocks > 0; --blocks) {
    const int axis = one_in(2) ? std::min(1, rank - 1) : below(rank);
    if (axis == whole_axis) continue;
    const auto letter = static_cast<char>('a' + axis);
    tag[plain.find(letter)] = static_cast<char>('A' + axis);
    tag += word("2 3 4 4 6 8 8 16 16 32") + letter;
  }
  return is_compact(dims, tag) ? tag : plain;
}

std::string Draft::with_strides(const Dims& dims, const std::string& tag, Role role) {
  const TensorDesc dense(dims, DType::u8, tag);
  Dims counts = dense.padded_dims();
  std::int64_t reach = 1;
  for (const Block& block : dense.blocks()) {
    counts[block.axis] /= block.size;
    reach *= block.size;
  }
  std::vector<int> order = permutation(dims.size());
  std::ranges::stable_sort(order, {}, [&](int axis) { return dense.strides()[axis]; });

  Dims strides = dims;
  for (const int axis : order) {
    if (counts[axis] <= 1) {
      strides[axis] = pick({reach, reach, 0, 1, -7, 1'000'000'000'007});
      continue;
    }
    if (one_in(reach == 1 ? 6 : 2)) {
      // A gap, or rows that start on a vector's edge.
      reach = reach == 1 ? 2 : pick({reach + 1, reach + 4, (reach / 16 + 1) * 16, 2 * reach});
    }
    strides[axis] = one_in(5) ? -reach : reach;
    if (role == input && one_in(6)) strides[axis] = pick({0, 0, 1, reach / 2});
    reach *= counts[axis];
  }
  const std::string strided = (dense.blocks().empty() ? "" : tag) + "@" + to_string(strides);
  return is_compact(dims, strided) ? strided : tag;
}

std::string Draft::activation() {
  if (!odd() && one_in(2)) {
    return word(
        "relu:0:0 relu:0:0 relu:0.1:0 clip:0:6 swish:1:0 gelu_erf:0:0 gelu_tanh:0:0 "
        "hardswish:0.166667:0.5");
  }
  const std::string name = word(
      "abs clip clip_v2 elu exp gelu_erf gelu_tanh hardsigmoid hardswish linear log logistic mish "
      "pow relu round soft_relu sqrt square swish tanh");
  if (name.starts_with("clip")) return name + word(":0:6 :-1:1 :-2.5:0.75 :2:2 :-100:1e9 :0:inf");
  const std::string alpha = word("1 1 2 0.25 0.5 1.702 -1 -0.375 0");
  const std::string beta = word(name == "pow" ? "0 1 2 2 3 0.5 1.5 -1 -0.5" : "0 0 0.5 1 -3 0.3");
  // soft_relu divides by alpha.
  return name + ":" + (name == "soft_relu" && alpha == "0" ? "1" : alpha) + ":" + beta;
}

std::string Draft::data_tensors(const Dims& dims, bool forward, bool may_be_in_place, Role read) {
  const bool in_place = may_be_in_place && one_in(5);
  const std::string read_type = type(forward);
  const std::string read_tag = tag(dims, in_place ? output : read);
  const std::string written_type = in_place ? type_as_wide_as(read_type) : type(forward);
  *this << " --dt=";
  if (!forward) *this << float_type() << ":";
  *this << read_type << ":" << written_type << " --tag=";
  if (!forward) *this << tag(dims, input) << ":";
  *this << read_tag << ":" << (in_place ? read_tag + " --inplace=true" : tag(dims, output));
  return written_type;
}

std::string Draft::post_op(const Dims& dims, const std::string& type, bool has_any_tags) {
  if (one_in(4)) {
    if (!odd()) return word("sum sum:0.5");
    const std::string sum = word("sum:1:0 sum:-2:0 sum:0:0 sum:0.25:3 sum:1:-128");
    return sum + ":" + type_as_wide_as(type);
  }
  const int axes = mask(dims.size());
  const std::string layout = has_any_tags ? tag(detail::along(dims, axes), input) : word("abx axb");
  const bool is_common = type[0] != 'e' && type != "f64";
  const std::string own = odd() ? word(common_types) : is_common && !one_in(3) ? type : "f32";
  if (one_in(6)) return "prelu:" + std::to_string(axes) + ":" + own + ":" + layout;
  return word(odd() ? "sub div min max eq ne lt le gt ge" : "add add mul") + ":" + own + ":" +
         std::to_string(axes) + ":" + layout;
}

void Draft::post_ops(const Dims& dims, const std::string& type, bool has_any_tags,
                     bool has_functions) {
  std::int64_t count = odd() ? between(1, 5) : pick({0, 0, 0, 0, 0, 1, 1, 2});
  if (count == 5 && budget_ <= 1 << 13) count = pick({6, 7, 8, 12, 16, 17, max_post_ops});
  std::string list;
  for (; count > 0; --count) {
    // The usual chains end in an activation.
    const bool is_function = has_functions && below(4) < (count == 1 ? 3 : 1);
    join(list, is_function ? activation() : post_op(dims, type, has_any_tags));
  }
  if (!list.empty()) *this << " --attr-post-ops=" << list;
}

void Draft::quantization(std::initializer_list<Quantized> tensors, bool likely) {
  if (!(likely ? one_in(2) : odd())) return;
  const bool has_zero_points = one_in(3);
  std::string scales;
  std::string zero_points;
  for (const auto& [name, rank, has_one_scale] : tensors) {
    const auto policy = [&](std::string_view values) {
      if (!has_one_scale && odd()) return ":" + std::to_string(mask(rank));
      if (!has_one_scale && rank > 1 && one_in(name == "wei" ? 2 : 8))
        return std::string(":per_oc");
      return ":common" + (one_in(2) ? word(values) : "");
    };
    if (!one_in(3)) join(scales, name + policy(":1 :0.5 :0.01 :3 :-2"));
    if (has_zero_points && !has_one_scale && one_in(2)) {
      join(zero_points, name + policy(":0 :1 :-128 :128 :255 :-300"));
    }
  }
  if (!scales.empty()) *this << " --attr-scales=" << scales;
  if (!zero_points.empty()) *this << " --attr-zero-points=" << zero_points;
}

void Draft::image(const Dims& dims) {
  *this << "mb" << dims[0] << "ic" << dims[1];
  space("i", dims);
}

void Draft::space(std::string_view key, const Dims& dims) {
  constexpr std::string_view letters = "dhw";
  for (int axis = 2; axis < dims.size(); ++axis) {
    *this << key << letters.substr(axis + 3 - dims.size(), 1) << dims[axis];
  }
}

}  // namespace treadle::cli
