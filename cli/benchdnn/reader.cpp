#include "benchdnn/reader.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "benchdnn/settings.hpp"
#include "benchdnn/words.hpp"
#include "treadle/error.hpp"

namespace treadle::cli {
namespace {

namespace fs = std::filesystem;
using namespace benchdnn;

/// `--name=value`. The name is empty if the word is no option.
struct OptionWord {
  std::string_view name{};
  std::optional<std::string_view> value{};

  explicit OptionWord(std::string_view word) {
    if (word.starts_with("-v")) name = "verbose";
    if (!word.starts_with("--")) return;
    const std::size_t equals = word.find('=');
    name = word.substr(0, equals).substr(2);
    if (equals != std::string_view::npos) value = word.substr(equals + 1);
  }

  bool names_driver() const { return !value && is_driver(name); }

  /// benchdnn's options that cannot change a result here. The command reads --engine itself.
  bool is_ignored() const {
    static const Items names = split(
        "allow-enum-tags-only attr-acc-mode attr-deterministic attr-same-pd-check "
        "attr-scratchpad canonical check-ref-impl cold-cache cpu-isa-hints ctx-exe ctx-init engine "
        "execution-mode fast-ref fast-ref-gpu fix-times-per-prb max-ms-per-prb mem-check "
        "memory-kind mode mode-modifier num-streams perf-template repeats-per-prb "
        "runtime-dim-mask start stream-kind summary verbose",
        ' ');
    return std::ranges::count(names, name) > 0;
  }
};

/// Runs `step` and adds the word's place to a mistake that it finds. `file` is empty for the
/// command line.
template <class Step>
void at_word(const fs::path& file, const Word& word, const Step& step) {
  const auto report = [&](const char* rule) {
    const std::string place = file.empty() ? "" : text_of("{}:{}: ", file.string(), word.line);
    throw ReadError(text_of("{}{}: {}", place, word.text, rule));
  };
  try {
    step();
  } catch (const BadValue& mistake) {
    report(mistake.what());
  } catch (const Error& mistake) {
    report(mistake.what());
  } catch (const fs::filesystem_error& mistake) {
    report(mistake.what());
  }
}

/// The state of one command, which its batch files share.
class Command {
 public:
  Command(Filters filters, const std::function<void(Case)>& take)
      : filters_(std::move(filters)), take_(take) {}

  void read(const Line& words, const fs::path& file) {
    const Word* unused = nullptr;
    for (const Word& word : words) {
      read_word(word, file);
      const OptionWord option(word.text);
      if (option.name.empty() || option.name == "batch") {
        unused = nullptr;
      } else if (settings_ && !option.is_ignored()) {
        unused = &word;
      }
    }
    if (unused == nullptr) return;
    at_word(file, *unused,
            [] { bad_value("no problem follows; options go before their problems"); });
  }

 private:
  void read_word(const Word& word, const fs::path& file) {
    at_word(file, word, [&] {
      const OptionWord option(word.text);
      if (option.is_ignored()) return;
      if (option.names_driver()) {
        settings_.emplace(option.name);
      } else if (option.name == "reset" && !option.value) {
        if (settings_) settings_->reset();
      } else if (option.name.empty()) {
        if (word.text.starts_with('-')) bad_value("an option must be written --name=value");
        settings().expand(word.text, filters_, take_);
      } else if (!option.value) {
        bad_value("it must be --name=value, --reset, or one of {}", driver_flags());
      } else if (option.name == "batch") {
        read_batch(*option.value, file);
      } else {
        set(option.name, *option.value);
      }
    });
  }

  void set(std::string_view option, std::string_view value) {
    constexpr std::string_view global = "global-";
    if (option.starts_with(global) && filters_.set(option.substr(global.size()), value)) return;
    if (!settings_ && filters_.set(option, value)) return;
    settings().set(option, value);
  }

  void read_batch(const fs::path& name, const fs::path& including) {
    const fs::path beside = including.parent_path() / name;
    const fs::path file = fs::exists(beside) ? beside : name;
    const std::vector<Line> lines = read_lines(file);
    for (const fs::path& open : open_files_) {
      std::error_code unknown;  // Pipes can't be compared.
      if (fs::equivalent(open, file, unknown)) bad_value("{} includes itself", file.string());
    }
    open_files_.push_back(file);
    for (const Line& line : lines) {
      for (const Word& word : line) read_word(word, file);
    }
    open_files_.pop_back();
  }

  Settings& settings() {
    if (!settings_) bad_value("a driver must come first: one of {}", driver_flags());
    return *settings_;
  }

  Filters filters_;  // These outlast --reset and a change of driver.
  std::optional<Settings> settings_;
  std::vector<fs::path> open_files_;
  const std::function<void(Case)>& take_;
};

/// What the words beside --suite choose of its lines.
struct Selection {
  std::set<std::string_view> drivers{};  ///< Empty: all.
  Filters filters{};
};

void read_suite_line(const Line& line, const fs::path& file, const Selection& selection,
                     const std::function<void(Case)>& take) {
  const auto flag = std::ranges::find_if(
      line, [](const Word& word) { return OptionWord(word.text).names_driver(); });
  if (flag != line.end()) {
    const std::string_view driver = OptionWord(flag->text).name;
    if (!selection.drivers.empty() && !selection.drivers.contains(driver)) return;
    if (find_driver(driver) == nullptr) {
      Case skipped{.op = {}, .skip = text_of("Treadle has no --{}", driver)};
      for (const Word& word : line)
        skipped.line.append(skipped.line.empty() ? "" : " ") += word.text;
      if (selection.filters.matches(skipped.line)) take(std::move(skipped));
      return;
    }
  }
  Command(selection.filters, take).read(line, file);
}

void read_suites(const Line& words, const std::function<void(Case)>& take) {
  Selection selection;
  for (const Word& word : words) {
    at_word({}, word, [&] {
      const OptionWord option(word.text);
      if (option.names_driver()) {
        require_driver(option.name);
        selection.drivers.insert(option.name);
      } else if (!option.is_ignored() &&
                 !(option.value &&
                   (option.name == "suite" || selection.filters.set(option.name, *option.value)))) {
        bad_value("only drivers, --match, --impl and --skip-impl may stand beside --suite=FILE");
      }
    });
  }
  for (const Word& word : words) {
    const OptionWord option(word.text);
    if (option.name != "suite") continue;
    const fs::path file = option.value.value_or("");
    at_word({}, word, [&] {
      for (const Line& line : read_lines(file)) read_suite_line(line, file, selection, take);
    });
  }
}

}  // namespace

void for_each_case(const std::vector<std::string>& words, const std::function<void(Case)>& take) {
  Line line;
  for (const std::string& word : words) line.push_back({word});
  const auto is_suite = [](const std::string& word) { return OptionWord(word).name == "suite"; };
  if (std::ranges::any_of(words, is_suite)) {
    read_suites(line, take);
  } else {
    Command({}, take).read(line, {});
  }
}

std::vector<Case> read_command(const std::vector<std::string>& words) {
  std::vector<Case> cases;
  for_each_case(words, [&](Case problem) {
    if (cases.size() == max_problems)
      bad_value("more than max_problems, which is {}", max_problems);
    cases.push_back(std::move(problem));
  });
  return cases;
}

std::vector<Case> read_line(std::string_view line) {
  std::vector<std::string> words;
  for (const Line& part : split_lines(line)) {
    for (const Word& word : part) words.push_back(word.text);
  }
  return read_command(words);
}

std::vector<Case> read_suite(const fs::path& path) {
  return read_command({"--suite=" + path.string()});
}

}  // namespace treadle::cli
