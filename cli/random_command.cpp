#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iomanip>
#include <map>
#include <ostream>
#include <sstream>

#include "benchdnn/reader.hpp"
#include "judge.hpp"
#include "outcome.hpp"
#include "random_problem.hpp"
#include "subcommands.hpp"
#include "treadle/error.hpp"

namespace treadle::cli {
namespace {

/// While it lives, a signal that ends the process first prints the problem that was running.
class LastWords {
 public:
  LastWords() {
    struct sigaction action{};
    action.sa_handler = speak;
    for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &action, &former_[i]);
  }
  ~LastWords() { restore(); }
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;

  static void set(const Case& problem, const Engine& engine, const TrialOptions& options) {
    std::ostringstream words;
    print_trouble(problem, {Status::failed, "a signal ended the process"}, engine, options, words);
    length_ = 0;
    length_ = static_cast<int>(words.str().copy(text_.data(), text_.size()));
  }

 private:
  static constexpr std::array signals{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTERM};

  static void restore() {
    for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &former_[i], nullptr);
  }
  static void speak(int signal) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, text_.data(), length_);
    restore();
    raise(signal);
  }

  static inline std::array<struct sigaction, signals.size()> former_{};
  static inline std::array<char, 1 << 16> text_{};
  static inline volatile std::sig_atomic_t length_ = 0;
};

bool is_broken(const Stream& stream) {
  try {
    stream.wait();
    return false;
  } catch (const Error&) {
    return true;
  }
}

/// The entries that accept a problem, among those that its options allow. Each is asked by its
/// name, since some offer themselves only where they are the fastest.
std::vector<std::string> accepting(const Case& problem, const Engine& engine) {
  PlanOptions options = problem.plan_options;
  const auto ask = [&] {
    return std::visit([&](const auto& op) { return explain(engine, op, options); }, problem.op);
  };
  if (options.only.empty()) {
    // Asking for no entry gives all their names.
    options.only = {""};
    for (const Verdict& verdict : ask()) {
      if (verdict.implementation != "cpu:reference") options.only.push_back(verdict.implementation);
    }
  }
  std::vector<std::string> names;
  for (const Verdict& verdict : ask()) {
    if (verdict.accepts) names.push_back(verdict.implementation);
  }
  return names;
}

class RandomRun {
 public:
  explicit RandomRun(std::ostream& out) : out_(out) {}

  /// Runs every entry that accepts the problem. Returns the worst outcome.
  Outcome check(const std::string& driver, const Case& problem, const Stream& stream,
                const TrialOptions& options, Expected& kept) {
    const Engine& engine = stream.engine();
    const bool is_narrowed =
        !problem.plan_options.only.empty() || !problem.plan_options.exclude.empty();
    std::vector<std::string> names;
    LastWords::set(problem, engine, options);
    Outcome worst = attempt(problem, [&] {
      names = accepting(problem, engine);
      return names.empty() && !is_narrowed ? "no implementation but the reference accepts it" : "";
    });
    if (worst.status != Status::passed) {
      print_trouble(problem, worst, engine, options, out_);
      return worst;
    }
    if (names.empty()) return {Status::skipped, "no allowed implementation accepts it"};

    for (const std::string& name : names) {
      const std::string entry = name.substr(name.find(':') + 1);
      Case alone = problem;
      alone.plan_options.only = {entry};
      alone.line = "--impl=" + entry + " " + problem.line;
      LastWords::set(alone, engine, options);
      const Outcome outcome =
          attempt(alone, [&] { return Trial(alone, stream, options).check(&kept).failure; });
      ++runs_[engine.name()][driver][entry];
      if (outcome.status == Status::passed) continue;
      print_trouble(alone, outcome, engine, options, out_);
      out_.flush();
      worst = outcome;
      if (is_broken(stream)) break;
    }
    return worst;
  }

  void print_runs() const {
    for (const auto& [engine, drivers] : runs_) {
      out_ << "runs on " << engine << ":\n";
      for (const auto& [driver, entries] : drivers) {
        out_ << "  " << std::left << std::setw(12) << driver;
        for (const auto& [entry, count] : entries) out_ << "  " << entry << ' ' << count;
        out_ << '\n';
      }
    }
  }

 private:
  std::ostream& out_;
  /// By engine, driver and entry.
  std::map<std::string, std::map<std::string, std::map<std::string, std::int64_t>>> runs_;
};

}  // namespace

int print_random(const RandomOptions& options, std::ostream& out) {
  for (int number = 0; number < options.count; ++number) {
    const RandomProblem drawn = random_problem(options.seed, number, options.drivers);
    const std::string words = words_of(drawn.options);
    out << drawn.line << (words.empty() ? "" : "  #") << words << '\n';
  }
  return 0;
}

int run_random(const RandomOptions& options, const std::vector<Engine>& engines,
               std::ostream& out) {
  std::map<std::size_t, std::vector<Stream>> streams_by_cache;
  const LastWords last_words;
  RandomRun run(out);
  Tally tally;
  for (int number = 0; number < options.count; ++number) {
    const RandomProblem drawn = random_problem(options.seed, number, options.drivers);
    const Case problem = read_line(options.filters + " " + drawn.line).at(0);
    const std::string driver = drawn.line.substr(0, drawn.line.find(' '));
    const std::size_t cache = engines[0].kind() == EngineKind::cpu ? drawn.options.cache_bytes : 0;
    std::vector<Stream>& streams = streams_by_cache[cache];
    if (streams.empty()) {
      for (const Engine& engine : engines) streams.emplace_back(with_cache(engine, cache));
    }
    Outcome worst;
    Expected kept;
    for (const Stream& stream : streams) {
      const Outcome outcome = run.check(driver, problem, stream, drawn.options, kept);
      const bool is_first = &stream == streams.data();
      if (outcome.status != Status::passed && (is_first || outcome.status != Status::skipped)) {
        worst = outcome;
      }
    }
    tally.add(worst);
    if (worst.status == Status::failed && std::ranges::any_of(streams, is_broken)) {
      out << "the device has stopped working\n";
      break;
    }
  }
  run.print_runs();
  tally.print(out);
  return tally.exit_status();
}

}  // namespace treadle::cli
