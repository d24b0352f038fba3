// Runs the same cases under oneDNN and under Treadle's libdnnl, and compares them.
//
//   dnnl_compare onednn FILE SEEDS [FAMILY...]       writes oneDNN's results
//   dnnl_compare treadle FILE SEEDS [FAMILY...]      checks Treadle's against them
//   dnnl_compare treadle-gpu FILE SEEDS [FAMILY...]  the same, through dnnl_gpu
//
// Treadle's results must agree with oneDNN's. Where they don't, or oneDNN refuses, Treadle's
// reference in double decides. That is reached through the same translation of the request, so
// where oneDNN has a reference of its own, the two references must agree, but for the faults
// that the cases name.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "case.hpp"

namespace compare {
namespace {

struct Family {
  const char* name;
  void (*run)(Case&);
  unsigned most_seeds = ~0U;
};

constexpr Family families[] = {{"constants", constants, 1},
                               {"views", views},
                               {"reorder", reorder},
                               {"concat", concat},
                               {"shuffle", shuffle},
                               {"eltwise", eltwise},
                               {"binary", binary},
                               {"sum", sum},
                               {"prelu", prelu},
                               {"softmax", softmax},
                               {"reduction", reduction},
                               {"batch_norm", batch_norm},
                               {"group_norm", group_norm},
                               {"layer_norm", layer_norm},
                               {"pooling", pooling},
                               {"resampling", resampling},
                               {"lrn", lrn},
                               {"matmul", matmul},
                               {"inner_product", inner_product},
                               {"convolution", convolution},
                               {"deconvolution", deconvolution},
                               {"rnn", rnn},
                               {"gemm", gemm},
                               {"cnn", cnn, 2}};

/// With this many seeds, every primitive and direction must have met oneDNN's.
constexpr unsigned covering_seeds = 30;

struct Outcome {
  std::vector<Step> steps;  ///< Up to a refusal.
  std::string refusal{};
  std::string description{};
};

/// oneDNN's outcomes of a case.
struct Record {
  Outcome fastest{};
  Outcome plainest{};
};

Outcome run(const Family& family, unsigned seed, const dnnl::engine& engine, bool plainest) {
  Case c(seed * 1000 + static_cast<unsigned>(&family - families), engine, plainest);
  try {
    family.run(c);
    return {c.steps, "", c.description};
  } catch (const dnnl::error& error) {
    return {c.steps, error.what(), c.description};
  }
}

/// Writes to the file, or reads from it, with one description of the format.
class Archive {
 public:
  Archive(const std::string& path, std::ios::openmode mode)
      : file_(path, mode | std::ios::binary), writes_(mode == std::ios::out) {
    if (!file_) throw std::runtime_error("can't open " + path);
    file_.exceptions(std::ios::failbit);
  }

  template <class... T>
  void operator()(T&... values) {
    (transfer(values), ...);
  }

 private:
  void transfer(Result& x) { (*this)(x.argument, x.tolerance, x.slack, x.values); }
  void transfer(Step& x) { (*this)(x.name, x.facts, x.results, x.is_refused); }
  void transfer(Outcome& x) { (*this)(x.steps, x.refusal, x.description); }
  void transfer(Record& x) { (*this)(x.fastest, x.plainest); }

  template <class T>
  void transfer(T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      bytes(&value, sizeof value);
    } else {
      std::size_t size = value.size();
      transfer(size);
      value.resize(size);
      if constexpr (std::is_arithmetic_v<typename T::value_type>) {
        bytes(value.data(), size * sizeof value[0]);
      } else {
        for (auto& element : value) transfer(element);
      }
    }
  }

  void bytes(void* data, std::size_t count) {
    if (writes_) {
      file_.write(static_cast<char*>(data), static_cast<std::streamsize>(count));
    } else {
      file_.read(static_cast<char*>(data), static_cast<std::streamsize>(count));
    }
  }

  std::fstream file_;
  bool writes_;
};

/// oneDNN corrupts its heap on a few of the cases, so each has a process of its own. One that dies
/// counts as refused.
Record record(const Family& family, unsigned seed, const dnnl::engine& engine,
              const std::string& path) {
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("can't fork");
  Record made;
  if (child == 0) {
    made = {run(family, seed, engine, false), run(family, seed, engine, true)};
    Archive(path, std::ios::out)(made);
    std::_Exit(0);
  }
  int status = 0;
  if (waitpid(child, &status, 0) == child && status == 0) {
    Archive(path, std::ios::in)(made);
  } else {
    std::cout << "oneDNN died in " << family.name << " " << seed << '\n' << std::flush;
  }
  std::filesystem::remove(path);
  return made;
}

enum class KnownFaults : std::uint8_t { count, pass };

/// Empty if they agree.
std::string difference(const Result& ours, const Result& theirs, KnownFaults faults) {
  const std::string what = "argument " + std::to_string(ours.argument);
  if (ours.argument != theirs.argument || ours.values.size() != theirs.values.size()) {
    return what + " has another size, or its padding is not zero";
  }
  double largest = 1;
  for (const double value : theirs.values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  for (std::size_t i = 0; i < ours.values.size(); ++i) {
    const double a = ours.values[i];
    const double b = theirs.values[i];
    if (a == b || std::abs(a - b) <= ours.tolerance * largest + ours.slack) continue;
    if (faults == KnownFaults::pass && ours.known_fault && ours.known_fault(i, a, b)) continue;
    return what + "[" + std::to_string(i) + "] is " + std::to_string(a) + " and not " +
           std::to_string(b);
  }
  return "";
}

std::string difference(const Step& ours, const Step& theirs,
                       KnownFaults faults = KnownFaults::count) {
  if (ours.facts != theirs.facts) {
    const auto place = std::ranges::mismatch(ours.facts, theirs.facts).in1 - ours.facts.begin();
    const std::size_t from = std::max<std::ptrdiff_t>(place - 100, 0);
    return "it says\n  " + ours.facts.substr(from, 200) + "\nand not\n  " +
           theirs.facts.substr(from, 200);
  }
  if (ours.results.size() != theirs.results.size()) return "it has other outputs";
  for (std::size_t i = 0; i < ours.results.size(); ++i) {
    std::string found = difference(ours.results[i], theirs.results[i], faults);
    if (!found.empty()) return found;
  }
  return "";
}

struct Tally {
  int agreed = 0;
  int refused = 0;    ///< By oneDNN.
  int overruled = 0;  ///< oneDNN's result, by the reference.
};

class Judge {
 public:
  int failures = 0;
  std::map<std::string, Tally> tallies;

  void check(const Family& family, unsigned seed, const dnnl::engine& engine, const Outcome& theirs,
             const Outcome& their_plainest) {
    const Outcome ours = run(family, seed, engine, false);
    const auto fail = [&](const std::string& why) {
      ++failures;
      std::cout << "FAILED " << family.name << " " << seed << ": " << why
                << "\n Treadle:" << ours.description << "\n oneDNN:" << theirs.description << "\n";
    };
    if (!ours.refusal.empty()) return fail("Treadle refuses: " + ours.refusal);
    const Outcome reference = run(family, seed, cpu_, true);
    if (!reference.refusal.empty()) return fail("the reference refuses: " + reference.refusal);

    for (std::size_t i = 0; i < ours.steps.size(); ++i) {
      const Step& step = ours.steps[i];
      const std::string against_reference = difference(step, reference.steps[i]);
      const bool is_refused = i >= theirs.steps.size() || theirs.steps[i].is_refused;
      const std::string against_onednn = is_refused ? "refused" : difference(step, theirs.steps[i]);
      if (step.is_refused) return fail("Treadle refuses a " + step.name);
      const std::string between_references =
          i < their_plainest.steps.size()
              ? difference(reference.steps[i], their_plainest.steps[i], KnownFaults::pass)
              : "";
      Tally& tally = tallies[step.name];
      if (against_onednn.empty()) {
        ++tally.agreed;
      } else if (!against_reference.empty()) {
        return fail(step.name + " against the reference: " + against_reference);
      } else if (is_refused) {
        ++tally.refused;
      } else if (!between_references.empty()) {
        return fail(step.name + " against both of oneDNN's implementations: " + between_references);
      } else {
        ++tally.overruled;
        std::cout << "overruled " << step.name << " " << seed << ": " << against_onednn << "\n";
      }
    }
  }

 private:
  dnnl::engine cpu_{dnnl::engine::kind::cpu, 0};
};

void require_library(bool wants_treadle) {
  Dl_info info{};
  dladdr(dlsym(RTLD_DEFAULT, "dnnl_primitive_execute"), &info);
  const std::filesystem::path file = std::filesystem::canonical(info.dli_fname);
  const std::string hash = dnnl::version()->hash;
  std::cout << "loaded " << file.string() << ", " << hash << '\n' << std::flush;
  if ((file.parent_path().filename() == "dnnl") != wants_treadle ||
      hash.starts_with("treadle") != wants_treadle) {
    throw std::runtime_error("that is the wrong library");
  }
}

int compare(const std::string& mode, const std::string& path, unsigned seeds,
            const std::vector<std::string>& names) {
  const bool records = mode == "onednn";
  require_library(!records);
  using Kind = dnnl::engine::kind;
  const dnnl::engine engine(mode == "treadle-gpu" ? Kind::gpu : Kind::cpu, 0);
  Archive archive(path, records ? std::ios::out : std::ios::in);
  unsigned recorded_seeds = seeds;
  std::vector<std::string> recorded_names = names;
  archive(recorded_seeds, recorded_names);
  const auto among = [](const std::vector<std::string>& list, const char* name) {
    return list.empty() || std::ranges::count(list, name) > 0;
  };

  Judge judge;
  for (const Family& family : families) {
    if (!among(recorded_names, family.name)) continue;
    for (unsigned seed = 0; seed < std::min(recorded_seeds, family.most_seeds); ++seed) {
      Record theirs = records ? record(family, seed, engine, path + ".case") : Record();
      archive(theirs);
      if (records || seed >= seeds || !among(names, family.name)) continue;
      judge.check(family, seed, engine, theirs.fastest, theirs.plainest);
    }
  }
  if (records) return 0;

  for (const auto& [name, tally] : judge.tallies) {
    const bool is_missed = tally.agreed == 0 && seeds >= covering_seeds;
    judge.failures += is_missed ? 1 : 0;
    std::cout << (is_missed ? "FAILED " : "") << name << ": " << tally.agreed << " agree, "
              << tally.overruled << " overruled, " << tally.refused << " refused by oneDNN\n";
  }
  std::cout << judge.failures << " failures\n";
  return judge.failures == 0 && !judge.tallies.empty() ? 0 : 1;
}

}  // namespace
}  // namespace compare

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 3 ||
      (words[0] != "onednn" && words[0] != "treadle" && words[0] != "treadle-gpu")) {
    throw std::runtime_error(
        "usage: dnnl_compare onednn|treadle|treadle-gpu FILE SEEDS [FAMILY...]");
  }
  if (words[0] == "treadle-gpu" && dnnl::engine::get_count(dnnl::engine::kind::gpu) == 0) {
    std::cout << "skipped: dnnl_gpu has no device\n";
    return 77;
  }
  return compare::compare(words[0], words[1], std::stoul(words[2]),
                          {words.begin() + 3, words.end()});
} catch (const std::exception& error) {
  std::cerr << "dnnl_compare: " << error.what() << '\n';
  return 2;
}
