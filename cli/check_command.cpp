#include <iomanip>
#include <ostream>

#include "outcome.hpp"
#include "subcommands.hpp"

namespace treadle::cli {

int run_check(const std::vector<Case>& cases, const Engine& engine, const TrialOptions& options,
              std::ostream& out) {
  const Stream stream(engine);
  Tally tally;
  for (const Case& problem : cases) {
    const Outcome outcome = attempt(problem, [&] {
      const Trial trial(problem, stream, options);
      const Report report = trial.check();
      if (!report.passed()) return trial.implementation() + ": " + report.failure;
      out << "passed  " << std::left << std::setw(18) << trial.implementation() << ' '
          << problem.line << '\n';
      return std::string();
    });
    if (outcome.status != Status::passed) print_trouble(problem, outcome, engine, options, out);
    out.flush();
    tally.add(outcome);
  }
  tally.print(out);
  return tally.exit_status();
}

}  // namespace treadle::cli
