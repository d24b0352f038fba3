// The values of options and descriptors: numbers, types, tags and shapes.
#pragma once

#include <fmt/base.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/functions.hpp"
#include "treadle/tensor.hpp"

namespace treadle::cli::benchdnn {

/// A mistake in the text, which ends the reading. The reader adds where it is.
struct BadValue : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// Sound text that Treadle cannot express. It spoils only the problems that use it.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Keeps <fmt/format.h>, which is slow to compile, out of the drivers.
std::string format_text(fmt::string_view format, fmt::format_args args);

template <class... Args>
std::string text_of(fmt::format_string<Args...> format, Args&&... args) {
  return format_text(format.get(), fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void bad_value(fmt::format_string<Args...> format, Args&&... args) {
  throw BadValue(format_text(format.get(), fmt::make_format_args(args...)));
}

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> format, Args&&... args) {
  throw Unsupported(format_text(format.get(), fmt::make_format_args(args...)));
}

using Items = std::vector<std::string_view>;

/// Keeps empty items, so there is always at least one.
Items split(std::string_view text, char separator);

/// The items of `A:B:C`, of which there may be `most`.
Items read_items(std::string_view text, std::size_t most);

/// Empty past the end.
std::string_view item(const Items& items, std::size_t index);

std::string lowercase(std::string_view text);

/// The index of `text`, in any letter case, among `names`.
std::size_t read_choice(std::string_view text, const Items& names);

bool read_bool(std::string_view text);
std::int64_t read_integer(std::string_view text);
/// An integer that is at least 0.
std::int64_t read_size(std::string_view text);
std::int32_t read_int32(std::string_view text);
float read_float(std::string_view text);

struct Direction {
  bool forward = false;
  bool training = false;  ///< Forward, and keeps what the backward pass needs.
  bool weights = false;   ///< Backward, with the parameters' gradients.
};
Direction read_direction(std::string_view text);

/// Nothing for `any`, `undef` and empty text.
std::optional<DType> read_type(std::string_view text);

struct EltwiseName {
  EltwiseAlg alg = EltwiseAlg::relu;
  bool from_dst = false;  ///< The gradient is taken from the destination.
};
std::optional<EltwiseName> find_eltwise(std::string_view text);
std::optional<BinaryAlg> find_binary(std::string_view text);

/// `2x3x4`, or `scalar`.
Dims read_dims(std::string_view text);

/// A descriptor of keys and numbers, such as `g32mb2ic320ih64`.
class Keys {
 public:
  Keys(std::string_view text, const Items& known);

  bool has(std::string_view key) const { return values_.contains(key); }
  std::int64_t size(std::string_view key) const;
  std::int64_t size(std::string_view key, std::int64_t fallback) const;
  /// May be negative.
  std::int64_t integer(std::string_view key, std::int64_t fallback) const;
  float real(std::string_view key, float fallback) const;

  /// Depth, height and width, from the keys `prefix` + d, h and w. The outermost, if it is the
  /// only one, stands for all that follow it.
  std::vector<std::int64_t> spatial(char prefix) const;

 private:
  std::map<std::string_view, std::string_view> values_;
};

/// Refuses text that is no tag at any rank.
void check_tag(std::string_view tag);

/// `any`, `undef` and an empty tag give a row-major tensor.
TensorDesc tensor(const Dims& dims, DType type, std::string_view tag);

/// `any`, `undef` and an empty tag follow the layout of `model`.
TensorDesc tensor(const Dims& dims, DType type, std::string_view tag, const TensorDesc& model);

/// The tag that an item of --strides makes of `tag`.
std::string with_strides(std::string_view tag, std::string_view strides);

}  // namespace treadle::cli::benchdnn
