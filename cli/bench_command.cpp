#include <chrono>
#include <cmath>
#include <ostream>

#include "bench_report.hpp"
#include "subcommands.hpp"

namespace treadle::cli {
namespace {

/// A run that ends sooner reports no progress.
constexpr std::chrono::seconds progress_interval{5};

BenchRow run_row(const Case& problem, const Stream& stream, const TrialOptions& options,
                 bool check) {
  BenchRow row{&problem};
  row.outcome = attempt(problem, [&] {
    {
      const Trial trial(problem, stream, options);
      if (const Report report = check ? trial.check() : Report{}; !report.passed()) {
        return trial.implementation() + ": " + report.failure;
      }
      row.timing = measure(trial);
      row.implementation = trial.implementation();
      row.bytes = trial.bytes();
      row.scratch_bytes = trial.scratch_bytes();
      if (const Work work = trial.work(); work.operations > 0) {
        row.operations = work.operations;
        row.peak_rate = peak_rate(stream, work);
      }
    }  // The trial's memory is free before the copy needs as much.
    if (row.bytes > 0) row.copy_microseconds = copy_microseconds(stream, row.bytes);
    return std::string();
  });
  return row;
}

/// Over the rows that have such a share.
std::optional<double> mean_share(const std::vector<BenchRow>& rows,
                                 double (BenchRow::*share)() const) {
  double logs = 0;
  int count = 0;
  for (const BenchRow& row : rows) {
    if (row.outcome.status != Status::passed || (row.*share)() == 0) continue;
    logs += std::log((row.*share)());
    ++count;
  }
  return count == 0 ? std::nullopt : std::optional(std::exp(logs / count));
}

}  // namespace

std::optional<double> mean_share_of_copy(const std::vector<BenchRow>& rows) {
  return mean_share(rows, &BenchRow::share_of_copy);
}

std::optional<double> mean_share_of_peak(const std::vector<BenchRow>& rows) {
  return mean_share(rows, &BenchRow::share_of_peak);
}

int run_bench(const std::vector<Case>& cases, const Engine& engine,
              const TrialOptions& trial_options, const BenchOptions& options, std::ostream& out,
              std::ostream& err) {
  const Stream stream(engine);
  if (!options.json) print_table_head(engine, out);
  std::vector<BenchRow> rows;
  Tally tally;
  auto reported = std::chrono::steady_clock::now();
  for (const Case& problem : cases) {
    out.flush();
    if (const auto now = std::chrono::steady_clock::now(); now - reported >= progress_interval) {
      err << '[' << rows.size() << " of " << cases.size() << " done]\n" << std::flush;
      reported = now;
    }
    const BenchRow& row = rows.emplace_back(run_row(problem, stream, trial_options, options.check));
    tally.add(row.outcome);
    if (row.outcome.status == Status::passed) {
      if (!options.json) print_table_row(row, out);
    } else if (row.outcome.status != Status::skipped) {
      print_trouble(problem, row.outcome, engine, trial_options, options.json ? err : out);
    }
  }
  if (options.json) {
    print_json(rows, engine, options.check, tally, out);
  } else {
    print_table_foot(rows, out);
    tally.print(out, options.check ? "passed" : "timed unchecked");
  }
  return tally.exit_status();
}

}  // namespace treadle::cli
