#include "benchdnn/words.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <utility>

#include "benchdnn/values.hpp"

namespace treadle::cli::benchdnn {
namespace {

constexpr std::string_view blanks = " \t\r\v\f";
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// Takes the first word off `line`. Empty at the end and at a comment.
std::string_view take_word(std::string_view& line) {
  line.remove_prefix(std::min(line.find_first_not_of(blanks), line.size()));
  if (line.starts_with('#')) return {};
  std::size_t end = 0;
  for (; end < line.size() && blanks.find(line[end]) == std::string_view::npos; ++end) {
    const std::size_t closing = line[end] == '"' ? line.find('"', end + 1) : std::string_view::npos;
    if (closing != std::string_view::npos) end = closing;
  }
  const std::string_view word = line.substr(0, end);
  line.remove_prefix(end);
  return word;
}

/// Whether a list was broken between these two words.
bool is_broken_list(std::string_view before, std::string_view after) {
  constexpr std::string_view separators = ",+:";
  return !after.starts_with("--") && (separators.find(before.back()) != std::string_view::npos ||
                                      separators.find(after.front()) != std::string_view::npos);
}

}  // namespace

std::vector<Line> split_lines(std::string_view text) {
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  std::vector<Line> lines;
  Line words;
  // A backslash at the end of a word joins the next word to it. One that stands alone does so in
  // a list, as in benchdnn, and elsewhere only carries the line on, as in a shell.
  bool continued = false;
  bool attached = false;
  int number = 0;
  for (std::string_view line : split(text, '\n')) {
    ++number;
    for (std::string_view word = take_word(line); !word.empty(); word = take_word(line)) {
      const bool joins =
          attached || (continued && !words.empty() && is_broken_list(words.back().text, word));
      continued = word.ends_with('\\');
      if (continued) word.remove_suffix(1);
      if (word.empty()) continue;
      attached = continued;
      if (joins) {
        words.back().text += word;
      } else {
        words.push_back({std::string(word), number});
      }
    }
    if (!continued && !words.empty()) lines.push_back(std::exchange(words, {}));
  }
  if (!words.empty()) lines.push_back(std::move(words));
  return lines;
}

std::vector<Line> read_lines(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) bad_value("cannot read {}", path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return split_lines(text.view());
}

}  // namespace treadle::cli::benchdnn
