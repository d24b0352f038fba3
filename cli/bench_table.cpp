#include <fmt/format.h>

#include <algorithm>
#include <ostream>

#include "bench_report.hpp"
#include "benchdnn/values.hpp"

namespace treadle::cli {
namespace {

constexpr std::string_view columns = "{:>9} {:>6} {:>7} {:>8} {:>7} {:>7} {:>8} {:>8}  {:<16} {}\n";

/// "f16:f16:f16" as "3*f16".
std::string without_repeats(std::string_view value) {
  const benchdnn::Items items = benchdnn::split(value, ':');
  const bool repeats = items.size() > 1 && std::ranges::count(items, items[0]) == std::ssize(items);
  return repeats ? fmt::format("{}*{}", items.size(), items[0]) : std::string(value);
}

/// The line less its options' names, where their values speak for themselves.
std::string label(const Case& problem) {
  std::string text;
  for (std::string_view word : benchdnn::split(problem.line, ' ')) {
    if (word.starts_with("--impl=") || word.starts_with("--skip-impl=")) continue;
    if (!text.empty()) text += ' ';
    const bool is_option = word.starts_with("--");
    if (is_option) word.remove_prefix(2);
    const std::string_view value = word.substr(word.find('=') + 1);
    const bool bare = is_option &&
                      value.find_first_not_of("0123456789.:-") != std::string_view::npos &&
                      value != "true" && value != "false";
    text += bare ? without_repeats(value) : std::string(word);
  }
  return text;
}

std::string time_text(double microseconds) {
  return fmt::format("{:.{}f}", microseconds, microseconds < 10 ? 2 : 1);
}

std::string size_text(std::size_t bytes) {
  if (bytes < 10U << 10) return fmt::format("{} B", bytes);
  return bytes < 10U << 20 ? fmt::format("{} KiB", bytes >> 10)
                           : fmt::format("{} MiB", bytes >> 20);
}

}  // namespace

void print_table_head(const Engine& engine, std::ostream& out) {
  out << engine.name() << ": " << engine.description() << '\n'
      << fmt::format(columns, "time us", "GB/s", "of copy", "GFLOP/s", "of peak", "plan us",
                     "host us", "scratch", "implementation", "problem");
}

void print_table_row(const BenchRow& row, std::ostream& out) {
  out << fmt::format(
      columns, time_text(row.timing.run), fmt::format("{:.1f}", row.gigabytes_per_second()),
      fmt::format("{:.0f}%", 100 * row.share_of_copy()),
      row.operations > 0 ? fmt::format("{:.1f}", row.gigaflops()) : "-",
      row.operations > 0 ? fmt::format("{:.0f}%", 100 * row.share_of_peak()) : "-",
      time_text(row.timing.plan), time_text(row.timing.host), size_text(row.scratch_bytes),
      row.implementation + (row.fallback() ? " !" : ""), label(*row.problem));
}

void print_table_foot(const std::vector<BenchRow>& rows, std::ostream& out) {
  if (std::ranges::any_of(rows, &BenchRow::fallback)) {
    out << "! ran composed or on the reference: `treadle explain` says why\n";
  }
  if (const auto mean = mean_share_of_copy(rows)) {
    out << fmt::format("geometric mean: {:.0f}% of a plain copy\n", 100 * *mean);
  }
  if (const auto mean = mean_share_of_peak(rows)) {
    out << fmt::format("geometric mean: {:.0f}% of the arithmetic's peak\n", 100 * *mean);
  }
}

}  // namespace treadle::cli
