#include "command.hpp"

#include <CLI/CLI.hpp>
#include <ostream>
#include <stdexcept>

#include "benchdnn/reader.hpp"
#include "benchdnn/values.hpp"
#include "convert.hpp"
#include "subcommands.hpp"
#include "treadle/error.hpp"

namespace treadle::cli {
namespace {

constexpr int failure = 1;
constexpr int usage_error = 2;

constexpr const char* problems_help = R"(Problems are written as for oneDNN's benchdnn:
  --gnorm --dir=BWD_DW --dt=f32,bf16 --tag=axb --flags=CH g32mb2ic320ih32
  --eltwise --alg=gelu_erf --batch=FILE
  --suite=FILE [--gnorm]      one whole command a line)";

struct Options {
  std::string engine;
  std::string only;
  std::string exclude;
  TrialOptions trial;
  BenchOptions bench;
  int random = 0;
  bool print = false;

  std::string filters() const { return "--impl=" + only + " --skip-impl=" + exclude; }
};

/// benchdnn's `gpu` is the first of cuda and sycl that opens.
Engine open_engine(const std::string& name) {
  if (name != "gpu" && !name.starts_with("gpu:")) return Engine::open(name.empty() ? "cpu" : name);
  std::string reasons;
  for (const std::string kind : {"cuda", "sycl"}) {
    try {
      return Engine::open(kind + name.substr(3));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
      reasons.append("\n  ") += error.what();
    }
  }
  throw Error(ErrorCode::unavailable, "no GPU engine opens:" + reasons);
}

/// Plain `cpu` stands for each of its instruction sets.
std::vector<Engine> open_each_isa(const std::string& name) {
  if (!name.empty() && name != "cpu") return {open_engine(name)};
  std::vector<Engine> engines;
  for (const char* isa : {"avx512", "avx2", "baseline"}) {
    try {
      engines.push_back(Engine::cpu({.isa = isa}));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
    }
  }
  return engines;
}

CLI::App* add_subcommand(CLI::App& app, const char* name, const char* summary, Options& options) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->option_defaults()->take_last();
  command
      ->add_option("--engine", options.engine,
                   "cpu (default), cpu:ISA, sycl[:N], cuda[:N], gpu or best")
      ->transform([](const std::string& text) { return benchdnn::lowercase(text); });
  command->add_option("--impl", options.only, "Only these implementations may run (a comma list)");
  command->add_option("--skip-impl", options.exclude, "These may not run (a comma list)");
  return command;
}

void add_trial_options(CLI::App& command, TrialOptions& options) {
  command.add_option("--seed", options.seed, "Of the random data and problems")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command.add_option("--misalign", options.misalignment, "Elements past an aligned address")
      ->check(CLI::Range(0, 4096));
  command.add_option("--misalign-mask", options.misaligned_slots,
                     "Bit i stands for argument i; all by default");
  command
      .add_option_function<std::string>(
          "--fence",
          [&](const std::string& side) {
            options.fence = side == "before" ? Fence::before : Fence::after;
          },
          "On the CPU, make the memory before or after each tensor unreadable")
      ->check(CLI::IsMember({"before", "after"}))
      ->excludes("--misalign");
  command.add_option("--cache", options.cache_bytes, "On the CPU, the bytes of cache to count on")
      ->check(CLI::NonNegativeNumber);
  command.add_flag("--nan", options.stray_nans,
                   "Put NaN in a few inputs' elements, and in all gaps");
  command.add_option("--range", options.range, "Of the values in a floating-point src")
      ->delimiter(':')
      ->type_name("LOW:HIGH");
  command.add_flag("--special", options.special_values,
                   "Mix NaN, infinities, zeros, subnormals and huge values into the data");
}

void add_random_options(CLI::App& check, Options& options) {
  CLI::Option* random =
      check
          .add_option("--random", options.random,
                      "Check N random problems, of the drivers that are named or all")
          ->check(CLI::PositiveNumber);
  for (const char* drawn :
       {"--misalign", "--misalign-mask", "--fence", "--cache", "--nan", "--range", "--special"}) {
    random->excludes(drawn);
  }
  check.add_flag("--print", options.print, "Print the random problems, and run nothing")
      ->needs(random);
}

int check_random(const CLI::App& check, const Options& options, std::ostream& out) {
  const RandomOptions random{options.random, options.trial.seed, check.remaining(),
                             options.filters()};
  return options.print ? print_random(random, out)
                       : run_random(random, open_each_isa(options.engine), out);
}

std::vector<Case> read_problems(const CLI::App& command, const Options& options) {
  // Before the driver, these hold for every problem, whatever batch files say.
  std::vector<std::string> words{"--impl=" + options.only, "--skip-impl=" + options.exclude};
  const std::vector<std::string> rest = command.remaining();
  if (rest.empty()) throw ReadError(std::string("no problem is given. ") + problems_help);
  words.insert(words.end(), rest.begin(), rest.end());
  return read_command(words);
}

/// The words as CLI11 wants them: reversed, and with the empty value of `--impl=` as a word of its
/// own, or it would take the next word for the value.
std::vector<std::string> parser_input(const std::vector<std::string>& args,
                                      const CLI::App& command) {
  std::vector<std::string> words;
  for (auto word = args.rbegin(); word != args.rend(); ++word) {
    const std::string name = word->substr(0, word->size() - 1);
    if (word->ends_with('=') && command.get_option_no_throw(name) != nullptr) {
      words.insert(words.end(), {"", name});
    } else {
      words.push_back(*word);
    }
  }
  return words;
}

int dispatch(const std::vector<std::string>& args, std::ostream& out, std::ostream& err) {
  CLI::App app("Checks, times and explains Treadle's primitives.", "treadle");
  app.set_version_flag("--version", "treadle " TREADLE_VERSION);
  app.require_subcommand(1);

  Options options;
  CLI::App* check = add_subcommand(app, "check", "Compare results with the reference", options);
  CLI::App* bench = add_subcommand(app, "bench", "Check and time problems", options);
  CLI::App* explain = add_subcommand(app, "explain", "Show each implementation's verdict", options);
  CLI::App* devices = add_subcommand(app, "devices", "List engines and devices", options);
  CLI::App* support = add_subcommand(app, "support", "List what each engine serves", options);
  CLI::App* convert = add_subcommand(app, "convert", "Show a VALUE in every format", options);
  add_trial_options(*check, options.trial);
  add_random_options(*check, options);
  add_trial_options(*bench, options.trial);
  bench->add_flag_callback(
      "--no-check", [&] { options.bench.check = false; }, "Time without checking first");
  bench->add_flag("--json", options.bench.json, "Print one JSON document");
  app.get_formatter()->enable_footer_formatting(false);
  for (CLI::App* command : {check, bench, explain}) command->allow_extras()->footer(problems_help);
  // As a positional argument, -inf would be taken for an option.
  convert->allow_extras()->usage("treadle convert VALUE");

  try {
    app.parse(parser_input(args, *bench));
  } catch (const CLI::ParseError& error) {
    return app.exit(error, out, err) == 0 ? 0 : usage_error;
  }

  if (*devices) {
    const bool is_alias = options.engine.starts_with("gpu") || options.engine == "best";
    return run_devices(is_alias ? open_engine(options.engine).name() : options.engine, out);
  }
  if (*support) {
    if (options.engine.empty()) {
      print_support(options.filters(), out, err);
    } else {
      print_support(open_engine(options.engine), options.filters(), out);
    }
    return 0;
  }
  if (*convert) {
    std::vector<std::string> values = convert->remaining();
    std::erase(values, "--");
    if (values.size() != 1) throw std::invalid_argument("convert takes one value, such as -0.1");
    show_conversions(values[0], out);
    return 0;
  }
  if (options.random > 0) return check_random(*check, options, out);
  const std::vector<Case> cases = read_problems(*app.get_subcommands().front(), options);
  const Engine engine = with_cache(open_engine(options.engine), options.trial.cache_bytes);
  if (*check) return run_check(cases, engine, options.trial, out);
  if (*bench) return run_bench(cases, engine, options.trial, options.bench, out, err);
  return run_explain(cases, engine, out);
}

}  // namespace

int run_command(const std::vector<std::string>& args, std::ostream& out, std::ostream& err) {
  const auto report = [&](const std::exception& error, int status) {
    err << "treadle: " << error.what() << '\n';
    return status;
  };
  try {
    return dispatch(args, out, err);
  } catch (const std::invalid_argument& error) {
    return report(error, usage_error);
  } catch (const Error& error) {
    return report(error, error.code() == ErrorCode::invalid_argument ? usage_error : failure);
  } catch (const std::exception& error) {
    return report(error, failure);
  }
}

}  // namespace treadle::cli
