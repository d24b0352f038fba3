// The options in force, and the problems that they make of a descriptor.
#pragma once

#include <regex.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {

/// The options that choose among problems and implementations. Their lists don't multiply.
class Filters {
 public:
  /// False if the option is none of --impl, --skip-impl and --match.
  bool set(std::string_view option, std::string_view value);

  /// These filters with `outer`, whose --impl takes precedence.
  PlanOptions plan_options(const Filters& outer) const;
  bool matches(const std::string& line) const;

 private:
  PlanOptions plan_options_;
  std::shared_ptr<regex_t> pattern_;  // POSIX basic, as in benchdnn.
};

class Settings {
 public:
  /// The defaults of a driver that Treadle has.
  explicit Settings(std::string_view driver);

  void reset() { *this = Settings(name_); }

  /// Replaces an option's list. An empty value restores the default.
  void set(std::string_view option, std::string_view value);

  /// Makes a case of every combination.
  void expand(std::string_view problem, const Filters& outer,
              const std::function<void(Case)>& take) const;

 private:
  std::size_t count_combinations() const;
  Case make(Combination& given) const;

  std::string name_;
  const Driver* driver_;
  std::vector<std::vector<std::string>> lists_;  // One an option. An empty item is the default.
  std::vector<std::size_t> written_;             // The options that were set, in that order.
  Filters filters_;
};

}  // namespace treadle::cli::benchdnn
