#include "core/choose.hpp"

#include <algorithm>

namespace treadle::detail {

std::string_view name(EngineKind kind) {
  return kind == EngineKind::cpu ? "cpu" : kind == EngineKind::sycl ? "sycl" : "cuda";
}

std::string Choice::full_name(const char* entry) const {
  return std::string(name(planner_.device.kind)) + ":" + entry;
}

bool Choice::should_ask(const char* name) {
  if (routine && !ask_all_) return false;
  const auto names_it = [&](const std::string& given) {
    return given == name || given == full_name(name);
  };
  const PlanOptions& options = planner_.options;
  if (std::ranges::any_of(options.exclude, names_it)) {
    records_.push_back({name, "the caller excluded it"});
  } else if (!options.only.empty() && std::ranges::none_of(options.only, names_it)) {
    records_.push_back({name, "the caller asked for another"});
  } else {
    return true;
  }
  return false;
}

void Choice::record(const char* name, Answer answer) {
  records_.push_back({name, answer.routine ? nullptr : answer.reason});
  if (answer.routine && !routine) {
    routine = std::move(answer.routine);
    implementation = full_name(name);
  }
}

std::vector<Verdict> Choice::verdicts() const {
  std::vector<Verdict> verdicts;
  verdicts.reserve(records_.size());
  for (const auto& [name, reason] : records_) {
    verdicts.push_back({full_name(name), reason == nullptr, reason != nullptr ? reason : ""});
  }
  return verdicts;
}

}  // namespace treadle::detail
