#include <nlohmann/json.hpp>
#include <ostream>

#include "bench_report.hpp"

namespace treadle::cli {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const BenchRow& row) {
  Json json{{"line", row.problem->line},
            {"name", row.problem->name},
            {"status", name(row.outcome.status)}};
  if (row.outcome.status != Status::passed) {
    json["reason"] = row.outcome.reason;
    return json;
  }
  json.update({{"implementation", row.implementation},
               {"fallback", row.fallback()},
               {"time_us", row.timing.run},
               {"copy_us", row.copy_microseconds},
               {"plan_us", row.timing.plan},
               {"host_us", row.timing.host},
               {"bytes", row.bytes},
               {"scratch_bytes", row.scratch_bytes},
               {"gb_per_s", row.gigabytes_per_second()},
               {"share_of_copy", row.share_of_copy()}});
  if (row.operations > 0) {
    json.update({{"gflop_per_s", row.gigaflops()},
                 {"peak_gflop_per_s", row.peak_rate / 1e3},
                 {"share_of_peak", row.share_of_peak()}});
  }
  return json;
}

}  // namespace

void print_json(const std::vector<BenchRow>& rows, const Engine& engine, bool checked,
                const Tally& tally, std::ostream& out) {
  const auto mean = mean_share_of_copy(rows);
  const auto peak_mean = mean_share_of_peak(rows);
  Json json{{"engine", engine.name()},
            {"device", engine.description()},
            {"checked", checked},
            {"passed", tally.passed},
            {"failed", tally.failed},
            {"skipped", tally.skipped},
            {"mean_share_of_copy", mean ? Json(*mean) : Json()},
            {"mean_share_of_peak", peak_mean ? Json(*peak_mean) : Json()},
            {"rows", Json::array()}};
  for (const BenchRow& row : rows) json["rows"].push_back(to_json(row));
  // A problem's name is the user's text, and may not be UTF-8.
  out << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace treadle::cli
