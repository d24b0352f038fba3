#include "outcome.hpp"

#include <ostream>
#include <utility>

#include "core/fail.hpp"
#include "treadle/error.hpp"

namespace treadle::cli {

std::string_view name(Status status) {
  switch (status) {
    case Status::passed: return "passed";
    case Status::failed: return "failed";
    case Status::refused: return "refused";
    default: return "skipped";
  }
}

Outcome attempt(const Case& problem, const std::function<std::string()>& work) {
  if (!problem.skip.empty()) return {Status::skipped, problem.skip};
  if (!problem.unsupported.empty()) return {Status::refused, problem.unsupported};
  try {
    std::string failure = work();
    return {failure.empty() ? Status::passed : Status::failed, std::move(failure)};
  } catch (const Error& error) {
    const bool broke =
        error.code() == ErrorCode::device || error.code() == ErrorCode::out_of_memory;
    return {broke ? Status::failed : Status::refused, error.what()};
  } catch (const std::exception& error) {
    return {Status::failed, error.what()};
  }
}

std::string words_of(const TrialOptions& options) {
  constexpr TrialOptions usual;
  std::string words;
  if (options.seed != usual.seed) words += " --seed=" + std::to_string(options.seed);
  if (options.misalignment != 0) words += " --misalign=" + std::to_string(options.misalignment);
  if (options.misaligned_slots != usual.misaligned_slots) {
    words += " --misalign-mask=" + std::to_string(options.misaligned_slots);
  }
  if (options.fence != Fence::none) {
    words += options.fence == Fence::before ? " --fence=before" : " --fence=after";
  }
  if (options.cache_bytes != 0) words += " --cache=" + std::to_string(options.cache_bytes);
  if (options.stray_nans) words += " --nan";
  if (options.range) {
    words += detail::text(" --range={}:{}", options.range->first, options.range->second);
  }
  return options.special_values ? words + " --special" : words;
}

void print_trouble(const Case& problem, const Outcome& outcome, const Engine& engine,
                   const TrialOptions& options, std::ostream& out) {
  if (outcome.status == Status::skipped) {
    out << "skipped " << problem.line << "  # " << outcome.reason << '\n';
    return;
  }
  out << (outcome.status == Status::failed ? "FAILED  " : "REFUSED ")
      << "treadle check --engine=" << engine.name() << words_of(options) << ' ' << problem.line
      << "\n        " << outcome.reason << '\n';
}

void Tally::add(const Outcome& outcome) {
  if (outcome.status == Status::passed) {
    ++passed;
  } else if (outcome.status == Status::skipped) {
    ++skipped;
    ++skipped_by_reason[outcome.reason];
  } else {
    ++failed;
  }
}

void Tally::print(std::ostream& out, std::string_view verb) const {
  for (const auto& [reason, count] : skipped_by_reason)
    out << count << " skipped: " << reason << '\n';
  out << passed << ' ' << verb << ", " << failed << " failed, " << skipped << " skipped\n";
}

}  // namespace treadle::cli
