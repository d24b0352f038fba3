#include "benchdnn/values.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <utility>

#include "treadle/error.hpp"

namespace treadle::cli::benchdnn {
namespace {

bool strip_prefix(std::string& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.erase(0, prefix.size());
  return found;
}

bool strip_suffix(std::string& text, std::string_view suffix) {
  const bool found = text.ends_with(suffix);
  if (found) text.resize(text.size() - suffix.size());
  return found;
}

/// The enumerator that the library calls `text`. Past the last one, `name` gives "unknown".
template <class Enum>
std::optional<Enum> find_named(std::string_view text) {
  for (int i = 0; name(static_cast<Enum>(i)) != "unknown"; ++i) {
    if (name(static_cast<Enum>(i)) == text) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

bool is_any(std::string_view text) { return text.empty() || text == "any" || text == "undef"; }

}  // namespace

std::string format_text(fmt::string_view format, fmt::format_args args) {
  return fmt::vformat(format, args);
}

Items split(std::string_view text, char separator) {
  Items items;
  for (std::size_t end = text.find(separator); end != std::string_view::npos;
       end = text.find(separator)) {
    items.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  items.push_back(text);
  return items;
}

Items read_items(std::string_view text, std::size_t most) {
  Items items = split(text, ':');
  if (items.size() > most) {
    bad_value("'{}' has {} items; it may have at most {}", text, items.size(), most);
  }
  return items;
}

std::string_view item(const Items& items, std::size_t index) {
  return index < items.size() ? items[index] : std::string_view();
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lower;
}

std::size_t read_choice(std::string_view text, const Items& names) {
  const auto found = std::ranges::find(names, lowercase(text), lowercase);
  if (found == names.end()) bad_value("'{}' must be one of {}", text, fmt::join(names, ", "));
  return found - names.begin();
}

bool read_bool(std::string_view text) {
  return read_choice(text, {"false", "true", "0", "1"}) % 2 == 1;
}

std::int64_t read_integer(std::string_view text) {
  std::int64_t value = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), value);
  if (status != std::errc{} || end != text.end()) bad_value("'{}' must be a 64-bit integer", text);
  return value;
}

std::int64_t read_size(std::string_view text) {
  const std::int64_t value = read_integer(text);
  if (value < 0) bad_value("'{}' must be at least 0", text);
  return value;
}

std::int32_t read_int32(std::string_view text) {
  const std::int64_t value = read_integer(text);
  if (!std::in_range<std::int32_t>(value)) bad_value("'{}' must be a 32-bit integer", text);
  return static_cast<std::int32_t>(value);
}

float read_float(std::string_view text) {
  const std::string digits(text);
  char* end = nullptr;
  const float value = std::strtof(digits.c_str(), &end);
  if (digits.empty() || end != digits.c_str() + digits.size()) {
    bad_value("'{}' must be a number", text);
  }
  return value;
}

Direction read_direction(std::string_view text) {
  static const Items names{"FWD_D", "FWD_I", "FWD_B", "BWD_D", "BWD_W", "BWD_WB", "BWD_DW"};
  const std::string_view name = names[read_choice(text, names)];
  const bool forward = name.starts_with("FWD");
  return {.forward = forward,
          .training = forward && name != "FWD_I",
          .weights = !forward && name != "BWD_D"};
}

std::optional<DType> read_type(std::string_view text) {
  std::string name = lowercase(text);
  strip_prefix(name, "dnnl_");
  if (is_any(name) || name == "data_type_undef") return std::nullopt;
  if (name == "f8_e4m3" || name == "f8_e5m2") strip_prefix(name, "f8_");
  if (const auto type = find_named<DType>(name)) return type;
  for (const char* other : {"s4", "u4", "s64", "f4_e2m1", "f4_e3m0", "e8m0", "boolean"}) {
    if (name == other) unsupported("Treadle has no tensors of {}", name);
  }
  bad_value("'{}' must be a type, such as f32, bf16, f16, s32, s8 or u8", text);
}

std::optional<EltwiseName> find_eltwise(std::string_view text) {
  using enum EltwiseAlg;
  std::string name = lowercase(text);
  strip_prefix(name, "eltwise_");
  const bool from_dst = strip_suffix(name, "_dst") || strip_suffix(name, "_use_dst_for_bwd");
  const auto alg = name == "srelu" ? soft_relu : find_named<EltwiseAlg>(name);
  if (!alg) return std::nullopt;
  const auto with_dst_form = {clip_v2, elu, exp, logistic, relu, sqrt, tanh};
  if (from_dst && std::ranges::count(with_dst_form, *alg) == 0) return std::nullopt;
  return EltwiseName{*alg, from_dst};
}

std::optional<BinaryAlg> find_binary(std::string_view text) {
  std::string name = lowercase(text);
  strip_prefix(name, "binary_");
  return find_named<BinaryAlg>(name);
}

Dims read_dims(std::string_view text) {
  Dims dims;
  if (text == "scalar") return dims;
  if (text.find_first_not_of("0123456789x") != std::string_view::npos) {
    bad_value("'{}' must be a shape, such as 2x3x4 or scalar", text);
  }
  for (const std::string_view size : split(text, 'x')) dims.push_back(read_size(size));
  return dims;
}

Keys::Keys(std::string_view text, const Items& known) {
  const auto take_until = [&](std::size_t end) {
    const std::string_view front = text.substr(0, end);
    text.remove_prefix(front.size());
    return front;
  };
  while (!text.empty()) {
    const std::string_view key = take_until(text.find_first_of("0123456789.-"));
    if (std::ranges::count(known, key) == 0) {
      bad_value("'{}' must be one of {}, and a number must follow it", key, fmt::join(known, ", "));
    }
    std::size_t end = text.find_first_not_of("0123456789.-");
    // An exponent's e, unlike the e of a key, comes before a digit or a sign.
    if (end < text.size() && (text[end] == 'e' || text[end] == 'E') &&
        text.find_first_of("0123456789+-", end) == end + 1) {
      end = text.find_first_not_of("0123456789", end + 2);
    }
    values_[key] = take_until(end);
    if (text.starts_with('_')) text.remove_prefix(1);
  }
}

std::int64_t Keys::size(std::string_view key) const {
  if (!has(key)) bad_value("the descriptor must give {}", key);
  return read_size(values_.at(key));
}

std::int64_t Keys::size(std::string_view key, std::int64_t fallback) const {
  return has(key) ? size(key) : fallback;
}

std::int64_t Keys::integer(std::string_view key, std::int64_t fallback) const {
  return has(key) ? read_integer(values_.at(key)) : fallback;
}

float Keys::real(std::string_view key, float fallback) const {
  return has(key) ? read_float(values_.at(key)) : fallback;
}

std::vector<std::int64_t> Keys::spatial(char prefix) const {
  const std::string d{prefix, 'd'};
  const std::string h{prefix, 'h'};
  const std::string w{prefix, 'w'};
  if (has(d) && !has(h) && !has(w)) return {size(d), size(d), size(d)};
  if (has(d)) return {size(d), size(h), size(w)};
  if (has(h)) return {size(h), size(w, size(h))};
  if (has(w)) return {size(w)};
  return {};
}

void check_tag(std::string_view tag) {
  if (is_any(tag)) return;
  for (int rank = 0; rank <= max_rank; ++rank) {
    try {
      tensor(std::vector<std::int64_t>(rank, 1), DType::f32, tag);
      return;
    } catch (const Error&) {
      continue;
    }
  }
  bad_value("'{}' must be a tag, such as abx, acdb, nChw16c, any or @64x1", tag);
}

TensorDesc tensor(const Dims& dims, DType type, std::string_view tag) {
  return is_any(tag) ? TensorDesc(dims, type) : TensorDesc(dims, type, tag);
}

TensorDesc tensor(const Dims& dims, DType type, std::string_view tag, const TensorDesc& model) {
  // Blocks would pad the axes along which an operand broadcasts.
  const bool follows =
      dims == model.dims() || (dims.size() == model.rank() && model.blocks().empty());
  return is_any(tag) && follows ? model.dense(dims, type) : tensor(dims, type, tag);
}

std::string with_strides(std::string_view tag, std::string_view strides) {
  if (strides.empty()) return std::string(tag);
  if (!is_any(tag) && tag != "abx") {
    bad_value("a tensor has the tag {} and the strides {}; it may have only one", tag, strides);
  }
  return "@" + std::string(strides);
}

}  // namespace treadle::cli::benchdnn
