// libFuzzer's entry. Any text is refused with a `ReadError`, or gives problems that validation
// refuses or accepts, and whose lines read back. It opens no file.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "benchdnn/reader.hpp"
#include "benchdnn/words.hpp"
#include "ops/traits.hpp"

namespace treadle::cli {
namespace {

/// Ends the reading, since comma lists can make a line slow and show nothing new.
struct Enough {};

bool is_left_out(const std::string& word) {
  // The last hands its pattern to the C library, which may take any time over it.
  return word.starts_with("--batch") || word.starts_with("--suite") ||
         word.find("match=") != std::string::npos;
}

/// Reads the line that the verbose log would have for a valid operation.
template <class Op>
void read_back(const Op& op) {
  using Traits = detail::Traits<Op>;
  std::string line;
  try {
    const Op complete = Traits::complete(op);
    line = Traits::line(complete, std::vector<void*>(Traits::arguments(complete).size()));
  } catch (const Error&) {
    return;
  }
  try {
    read_line(line);
  } catch (const ReadError& error) {
    std::fprintf(stderr, "%s\ndoes not read back: %s\n", line.c_str(), error.what());
    std::abort();
  }
}

void read_text(std::string_view text) {
  std::vector<std::string> words;
  for (const benchdnn::Line& line : benchdnn::split_lines(text)) {
    for (const benchdnn::Word& word : line) {
      if (!is_left_out(word.text)) words.push_back(word.text);
    }
  }
  int count = 0;
  try {
    for_each_case(words, [&](const Case& problem) {
      if (problem.unsupported.empty())
        std::visit([](const auto& op) { read_back(op); }, problem.op);
      if (++count == 4) throw Enough{};
    });
  } catch (const ReadError&) {  // NOLINT(bugprone-empty-catch): the right answer to most texts.
  } catch (const Enough&) {     // NOLINT(bugprone-empty-catch)
  }
}

/// Puts a number at which arithmetic goes wrong in the place of one of the text's.
void change_a_number(std::string& text, std::minstd_rand& random) {
  constexpr std::string_view digits = "0123456789";
  constexpr std::array powers{0, 0, 1, 16, 21, 30, 31, 32, 48, 60, 61, 62, 63};
  const std::size_t inside = text.find_first_of(digits, random() % (text.size() + 1));
  if (inside == std::string::npos) return;
  const std::size_t start = text.find_last_not_of(digits, inside) + 1;
  const std::uint64_t power = std::uint64_t{1} << powers.at(random() % powers.size());
  text.replace(start, text.find_first_not_of(digits, start) - start,
               std::to_string(power - random() % 2));
}

}  // namespace
}  // namespace treadle::cli

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

// libFuzzer's own changes seldom make one number of another.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 2 == 0) return LLVMFuzzerMutate(data, size, room);
  std::string text(data, data + size);
  treadle::cli::change_a_number(text, random);
  return text.copy(reinterpret_cast<char*>(data), room);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  treadle::cli::read_text({reinterpret_cast<const char*>(data), size});
  return 0;
}
