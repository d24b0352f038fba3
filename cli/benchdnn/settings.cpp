#include "benchdnn/settings.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "benchdnn/reader.hpp"
#include "treadle/error.hpp"

namespace treadle::cli::benchdnn {
namespace {

std::string without_quotes(std::string_view text) {
  std::string bare(text);
  std::erase_if(bare, [](char letter) { return letter == '"' || letter == '\''; });
  return bare;
}

std::vector<std::string> read_implementations(std::string_view text) {
  std::vector<std::string> names;
  for (const std::string_view item : split(text, ',')) {
    const std::string name = without_quotes(item);
    if (!name.empty()) names.push_back(name == "ref" ? "reference" : name);
  }
  return names;
}

std::shared_ptr<regex_t> compile_pattern(const std::string& text) {
  auto pattern = std::make_unique<regex_t>();
  if (regcomp(pattern.get(), text.c_str(), REG_NOSUB) != 0) {
    bad_value("'{}' must be a POSIX basic regular expression", text);
  }
  return {pattern.release(), [](regex_t* compiled) {
            regfree(compiled);
            delete compiled;
          }};
}

/// Takes the name off `3x4_n"name"` or `ic8nname`. No descriptor has an n of its own.
std::string take_name(std::string_view& problem) {
  const std::size_t mark = problem.find('n');
  if (mark == std::string_view::npos || mark == 0) return {};
  std::string name = without_quotes(problem.substr(mark + 1));
  problem = problem.substr(0, mark);
  if (problem.ends_with('_')) problem.remove_suffix(1);
  return name;
}

}  // namespace

bool Filters::set(std::string_view option, std::string_view value) {
  if (option == "impl") {
    plan_options_.only = read_implementations(value);
  } else if (option == "skip-impl") {
    plan_options_.exclude = read_implementations(value);
  } else if (option == "match") {
    pattern_ = value.empty() ? nullptr : compile_pattern(std::string(value));
  } else {
    return false;
  }
  return true;
}

PlanOptions Filters::plan_options(const Filters& outer) const {
  PlanOptions options = outer.plan_options_;
  if (options.only.empty()) options.only = plan_options_.only;
  for (const std::string& name : plan_options_.exclude) {
    if (std::ranges::count(options.exclude, name) == 0) options.exclude.push_back(name);
  }
  return options;
}

bool Filters::matches(const std::string& line) const {
  return !pattern_ || regexec(pattern_.get(), line.c_str(), 0, nullptr, 0) == 0;
}

Settings::Settings(std::string_view driver) : name_(driver), driver_(&require_driver(driver)) {
  lists_.assign(driver_->options.size(), {""});
}

void Settings::set(std::string_view option, std::string_view value) {
  if (filters_.set(option, value)) return;
  const auto found = std::ranges::find(driver_->options, option, &Option::name);
  if (found == driver_->options.end()) {
    std::string names;
    for (const Option& known : driver_->options) names += text_of(", --{}", known.name);
    bad_value("--{} has no such option; it has {}", name_, names.substr(2));
  }
  const Items items = split(value, ',');
  for (const std::string_view item : items) {
    try {
      if (!item.empty()) found->check(item);
    } catch (const Unsupported&) {
      continue;  // It is thrown again for each problem that has this item.
    }
  }
  const std::size_t index = found - driver_->options.begin();
  lists_[index].assign(items.begin(), items.end());
  if (std::ranges::count(written_, index) == 0) written_.push_back(index);
}

std::size_t Settings::count_combinations() const {
  std::size_t count = 1;
  for (const auto& list : lists_) {
    count *= list.size();
    if (count > max_combinations) {
      bad_value("the comma lists multiply to more than max_combinations, which is {}",
                max_combinations);
    }
  }
  return count;
}

Case Settings::make(Combination& given) const {
  try {
    Case problem = driver_->make(given);
    for (const auto& [option, value] : given.values) {
      // A math mode only permits, so every operation honours it.
      if (option.starts_with("attr-") && option != "attr-fpmath" && !value.empty() &&
          !given.used.contains(option)) {
        unsupported("this operation takes no --{}", option);
      }
    }
    return problem;
  } catch (const Unsupported& refusal) {
    return {.op = {}, .unsupported = refusal.what()};
  } catch (const Error& refusal) {
    return {.op = {}, .unsupported = refusal.what()};
  }
}

void Settings::expand(std::string_view problem, const Filters& outer,
                      const std::function<void(Case)>& take) const {
  const std::string name = take_name(problem);
  const PlanOptions plan_options = filters_.plan_options(outer);
  std::string ending;
  if (!plan_options.only.empty())
    ending += text_of(" --impl={}", fmt::join(plan_options.only, ","));
  if (!plan_options.exclude.empty()) {
    ending += text_of(" --skip-impl={}", fmt::join(plan_options.exclude, ","));
  }
  ending += text_of(" {}", problem);
  if (!name.empty()) ending += text_of("_n\"{}\"", name);

  const std::size_t count = count_combinations();
  for (std::size_t number = 0; number < count; ++number) {
    // The number's digits, in the mixed radix of the lists' lengths, choose the items.
    Items chosen(lists_.size());
    Combination given{.descriptor = problem};
    for (std::size_t rest = number, i = lists_.size(); i-- > 0; rest /= lists_[i].size()) {
      const Option& option = driver_->options[i];
      chosen[i] = lists_[i][rest % lists_[i].size()];
      given.values[option.name] = chosen[i].empty() ? option.fallback : chosen[i];
    }
    std::string line = "--" + name_;
    for (const std::size_t i : written_) {
      if (!chosen[i].empty()) line += text_of(" --{}={}", driver_->options[i].name, chosen[i]);
    }
    line += ending;
    if (!outer.matches(line) || !filters_.matches(line)) continue;

    Case made = make(given);
    made.plan_options = plan_options;
    made.line = std::move(line);
    made.name = name;
    take(std::move(made));
  }
}

}  // namespace treadle::cli::benchdnn
