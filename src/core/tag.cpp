// A layout as text: oneDNN's format tags, and strides after an '@'.

#include <algorithm>
#include <cctype>
#include <charconv>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "treadle/tensor.hpp"

namespace treadle {
namespace {

using detail::invalid;

constexpr std::string_view plain_letters = "abcdefghijkl";

// The letters of a tag name its axes. A tag uses the first of these that has all its letters, less
// those that it leaves out: `nwc` is n, c, w. The last three are for recurrent networks.
constexpr std::string_view alphabets[] = {"ncdhw", "goidhw", "tnc", "ldnc", "ldigo"};

char lower(char letter) {
  return static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
}
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// The outer letters in the order of their axes, or nothing if they are no tag's.
std::string axis_letters(const std::string& outer) {
  std::string sorted = outer;
  std::ranges::sort(sorted);
  if (sorted == plain_letters.substr(0, outer.size())) return sorted;
  for (const std::string_view alphabet : alphabets) {
    std::string used;
    for (const char letter : alphabet) {
      if (outer.find(letter) != std::string::npos) used += letter;
    }
    if (used.size() == outer.size()) return used;
  }
  return {};
}

/// Replaces `x` by the axes that the tag doesn't name, and drops axes that the tensor lacks.
void expand_x(std::string& outer, int rank) {
  const std::size_t x = outer.find('x');
  if (x == std::string::npos) return;
  std::string others;
  for (const char letter : plain_letters.substr(0, rank)) {
    if (outer.find(letter) == std::string::npos) others += letter;
  }
  outer.replace(x, 1, others);
  std::erase_if(outer, [&](char letter) { return letter >= 'a' + rank && letter <= 'l'; });
}

/// Takes a number off the front of `text`.
template <class Integer>
Integer take_number(std::string_view& text, std::string_view tag) {
  Integer value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status != std::errc{}) invalid("tensor: tag is '{}'; '{}' must start a number", tag, text);
  text.remove_prefix(end - text.data());
  return value;
}

Dims read_strides(std::string_view text, std::string_view tag) {
  Dims strides;
  while (!text.empty()) {
    if (strides.size() > 0 && text.front() == 'x') text.remove_prefix(1);
    strides.push_back(take_number<std::int64_t>(text, tag));
  }
  return strides;
}

}  // namespace

TensorDesc::TensorDesc(const Dims& dims, DType dtype, std::string_view tag) {
  const std::size_t at = tag.find('@');
  std::string_view rest = tag.substr(0, at);
  std::string outer;
  for (; !rest.empty() && !is_digit(rest.front()); rest.remove_prefix(1)) {
    outer += lower(rest.front());
  }
  if (at == 0) outer = "x";
  expand_x(outer, dims.size());
  const std::string letters = axis_letters(outer);
  if (letters.size() != outer.size()) {
    invalid("tensor: tag is '{}'; it must name each axis once, as abx, acdb or nChw16c do", tag);
  }
  if (std::ssize(letters) != dims.size()) {
    invalid("tensor: tag '{}' has {} axes and dims {} has {}; they must agree", tag, letters.size(),
            to_string(dims), dims.size());
  }

  std::vector<Block> inner;
  for (; !rest.empty(); rest.remove_prefix(1)) {
    const int size = take_number<int>(rest, tag);
    const std::size_t axis = rest.empty() ? std::string::npos : letters.find(lower(rest.front()));
    if (axis == std::string::npos) {
      invalid("tensor: tag is '{}'; one of its axes must follow the block size {}", tag, size);
    }
    inner.push_back({static_cast<int>(axis), size});
  }
  set_shape(dims, dtype, inner);

  if (at != std::string_view::npos) {
    set_strides(read_strides(tag.substr(at + 1), tag));
  } else {
    Order axes{};
    for (int i = 0; i < rank(); ++i) axes[i] = static_cast<int>(letters.find(outer[i]));
    pack(axes);
  }
}

std::string TensorDesc::tag() const {
  const Order axes = order();
  std::string text;
  for (int i = 0; i < rank(); ++i) {
    const bool blocked = std::ranges::count(blocks(), axes[i], &Block::axis) > 0;
    text += static_cast<char>((blocked ? 'A' : 'a') + axes[i]);
  }
  for (const Block& block : blocks())
    text += std::to_string(block.size) + plain_letters[block.axis];
  if (same_layout(dense(dtype_))) return text;
  return (blocks().empty() ? "" : text) + "@" + to_string(strides_);
}

}  // namespace treadle
