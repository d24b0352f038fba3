#include <algorithm>
#include <iomanip>
#include <ostream>
#include <variant>

#include "outcome.hpp"
#include "subcommands.hpp"

namespace treadle::cli {
namespace {

/// Prints the verdicts, and returns whether any accepts.
bool print_verdicts(const std::vector<Verdict>& verdicts, std::ostream& out) {
  const auto chosen = std::ranges::find_if(verdicts, &Verdict::accepts);
  for (auto verdict = verdicts.begin(); verdict != verdicts.end(); ++verdict) {
    out << (verdict == chosen ? "  * " : "    ") << std::left << std::setw(20)
        << verdict->implementation << ' ';
    if (verdict->accepts) {
      out << (verdict == chosen ? "chosen\n" : "accepts\n");
    } else {
      out << "refuses: " << verdict->reason << '\n';
    }
  }
  return chosen != verdicts.end();
}

}  // namespace

int run_explain(const std::vector<Case>& cases, const Engine& engine, std::ostream& out) {
  Tally tally;
  for (const Case& problem : cases) {
    out << problem.line << '\n';
    const Outcome outcome = attempt(problem, [&] {
      // A reorder between engines runs on the destination's.
      const Engine runner = problem.cross_engine == CrossEngine::gpu2cpu ? Engine::cpu() : engine;
      const auto verdicts = std::visit(
          [&](const auto& op) { return explain(runner, op, problem.plan_options); }, problem.op);
      return print_verdicts(verdicts, out) ? "" : "no implementation accepts it";
    });
    if (outcome.status != Status::passed) {
      out << "    " << name(outcome.status) << ": " << outcome.reason << '\n';
    }
    tally.add(outcome);
  }
  if (cases.size() != 1) tally.print(out, "accepted");
  return tally.exit_status();
}

}  // namespace treadle::cli
