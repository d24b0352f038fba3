// The results of `treadle bench`, as a table and as JSON.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "outcome.hpp"
#include "timing.hpp"

namespace treadle::cli {

struct BenchRow {
  const Case* problem = nullptr;
  Outcome outcome{};
  // The rest is set if the outcome is `passed`.
  std::string implementation{};
  Timing timing{};
  double copy_microseconds = 0;
  std::size_t bytes = 0;
  std::size_t scratch_bytes = 0;
  // These are 0 unless it is a contraction.
  double operations = 0;
  double peak_rate = 0;

  double gigabytes_per_second() const { return static_cast<double>(bytes) / timing.run / 1e3; }
  double share_of_copy() const { return bytes == 0 ? 0 : copy_microseconds / timing.run; }
  double gigaflops() const { return operations / timing.run / 1e3; }
  double share_of_peak() const { return operations == 0 ? 0 : operations / timing.run / peak_rate; }

  /// Whether it ran with no kernel of its own.
  bool fallback() const {
    return implementation.ends_with("composed") || implementation.ends_with("reference");
  }
};

/// The geometric mean over the rows that moved any bytes.
std::optional<double> mean_share_of_copy(const std::vector<BenchRow>& rows);
/// The geometric mean over the contractions.
std::optional<double> mean_share_of_peak(const std::vector<BenchRow>& rows);

void print_table_head(const Engine& engine, std::ostream& out);
void print_table_row(const BenchRow& row, std::ostream& out);
void print_table_foot(const std::vector<BenchRow>& rows, std::ostream& out);

void print_json(const std::vector<BenchRow>& rows, const Engine& engine, bool checked,
                const Tally& tally, std::ostream& out);

}  // namespace treadle::cli
