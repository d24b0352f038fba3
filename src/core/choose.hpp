#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/device.hpp"

namespace treadle::detail {

/// The walk down an engine's list, past the entries that the options rule out.
class Choice {
 public:
  /// With `ask_all`, entries are asked even after one has accepted.
  explicit Choice(const Planner& planner, bool ask_all = false)
      : planner_(planner), ask_all_(ask_all) {}

  template <class Problem>
  Choice& ask_list(const Problem& problem) {
    for (const Entry<Problem>& entry : planner_.device.lists.of<Problem>()) {
      if (should_ask(entry.name)) record(entry.name, entry.plan(planner_, problem));
    }
    return *this;
  }

  const Planner& planner() const { return planner_; }
  bool should_ask(const char* name);
  void record(const char* name, Answer answer);

  std::vector<Verdict> verdicts() const;

  /// Of the first entry that accepted; null if none did.
  std::unique_ptr<const Routine> routine;
  std::string implementation;

 private:
  struct Record {
    const char* name;
    const char* reason;  // Null if it accepts.
  };

  std::string full_name(const char* name) const;

  const Planner& planner_;
  bool ask_all_;
  std::vector<Record> records_;
};

std::string_view name(EngineKind kind);

}  // namespace treadle::detail
