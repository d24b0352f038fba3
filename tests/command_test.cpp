#include "command.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace treadle::cli {
namespace {

struct Result {
  int status = 0;
  std::string out;
  std::string err;
};

Result run(const std::string& line) {
  std::vector<std::string> args;
  std::istringstream words(line);
  for (std::string word; words >> word;) args.push_back(word);
  std::ostringstream out;
  std::ostringstream err;
  const int status = run_command(args, out, err);
  return {status, out.str(), err.str()};
}

testing::AssertionResult has(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no '" << part << "' in:\n" << text;
}

TEST(Command, HelpAndVersion) {
  for (const char* line : {"--help", "--version", "check --help", "convert --help"}) {
    const Result result = run(line);
    EXPECT_EQ(result.status, 0) << line;
    EXPECT_TRUE(has(result.out, "treadle"));
  }
}

TEST(Command, UsageErrorsRunNothing) {
  for (const char* line :
       {"", "frobnicate", "check", "check --sum 4 --ddt=f33 4", "check --brgemm 4",
        "check --json --sum 4", "check --engine=abacus --sum 4", "check --seed=-1 --sum 4",
        "check --misalign=-1 --sum 4", "bench --suite=no-such-file", "devices 4",
        "check --random=0", "check --random=5 --dt=f32", "check --print --sum 4",
        "devices --engine=abacus", "convert", "convert 1 2", "convert one"}) {
    const Result result = run(line);
    EXPECT_EQ(result.status, 2) << line;
    EXPECT_EQ(result.out, "") << line;
    EXPECT_NE(result.err, "") << line;
  }
}

TEST(Command, CheckCountsEveryProblem) {
  const Result result =
      run("check --mode=C -v1 --eltwise --alg=relu,round --dir=FWD_D,BWD_D --seed=3 --tag= 3x5");
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(has(result.out, "skipped --eltwise --alg=round --dir=BWD_D 3x5"));
  EXPECT_TRUE(result.out.ends_with("\n3 passed, 0 failed, 1 skipped\n")) << result.out;
}

TEST(Command, CheckFailsIfNothingRan) {
  EXPECT_EQ(run("check --eltwise --alg=round --dir=BWD_D 4").status, 1);
  EXPECT_EQ(run("check --eltwise --match=nothing 4").status, 1);
}

TEST(Command, ARefusalFailsTheRunAndReplays) {
  const Result result = run("check --seed=5 --misalign=1 --special --gnorm g3ic4 g2ic4");
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(has(result.out, "1 passed, 1 failed, 0 skipped"));

  const std::string start = "REFUSED treadle ";
  ASSERT_TRUE(result.out.starts_with(start)) << result.out;
  const std::string first = result.out.substr(0, result.out.find('\n'));
  EXPECT_TRUE(has(first, "--seed=5 --misalign=1 --special --gnorm g3ic4"));
  EXPECT_TRUE(run(first.substr(start.size())).out.starts_with(first));
}

TEST(Command, WhatTreadleCannotExpressDoesNotPass) {
  const Result result = run("check --reorder --ddt=s4,s8 4");
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(has(result.out, "1 passed, 1 failed, 0 skipped"));
}

TEST(Command, ImplHoldsForEveryProblem) {
  const Result result = run("check --sum 4 --impl=ref --reset 5");
  EXPECT_TRUE(has(result.out, "--sum --impl=reference 4"));
  EXPECT_TRUE(has(result.out, "--sum --impl=reference 5"));
  EXPECT_TRUE(has(result.out, "cpu:reference"));
  EXPECT_TRUE(has(run("check --sum --skip-impl= 4 --engine= 5").out, "2 passed"));
  EXPECT_EQ(run("check --impl=reference --skip-impl=reference --sum 4").status, 1);
}

TEST(Command, ASuiteRunsTheChosenDriver) {
  const Result result = run("explain --suite=" TREADLE_SUITES "/cpu-stream.txt --sum");
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(has(result.out, " accepted, 0 failed, 0 skipped"));
  EXPECT_FALSE(has(result.out, "--gnorm"));
}

TEST(Command, RandomProblemsPassOnEveryInstructionSet) {
  const Result result = run("check --random=2000 --seed=1");
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(result.out.ends_with("\n2000 passed, 0 failed, 0 skipped\n")) << result.out;
}

TEST(Command, RandomProblemsFollowTheSeedAndReplay) {
  const std::string lines = run("check --random=40 --seed=7 --print").out;
  EXPECT_EQ(lines, run("check --random=40 --seed=7 --print").out);
  EXPECT_NE(lines, run("check --random=40 --seed=8 --print").out);
  std::istringstream all(lines);
  int count = 0;
  for (std::string line; std::getline(all, line); ++count) {
    std::erase(line, '#');
    EXPECT_EQ(run("check " + line).status, 0) << line;
  }
  EXPECT_EQ(count, 40);
}

TEST(Command, TheManualHasWhatSupportPrints) {
  std::ostringstream page;
  page << std::ifstream(TREADLE_DOCS "/support.md").rdbuf();
  std::istringstream tables(run("support --skip-impl=amx").out);
  int count = 0;
  // Each engine that is there has a table.
  for (std::string table; std::getline(tables, table, '#');) {
    if (!table.starts_with(' ')) continue;
    EXPECT_TRUE(has(page.str() + "\n#", table + (table.ends_with("\n\n") ? "#" : "\n#")));
    ++count;
  }
  EXPECT_GT(count, 0);
}

TEST(Command, ExplainMarksTheChosenImplementation) {
  const Result result = run("explain --impl=reference --gnorm g2ic4");
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(has(result.out, "* cpu:reference"));
  EXPECT_TRUE(has(result.out, "refuses: "));
  EXPECT_EQ(run("explain --gnorm g3ic4").status, 1);
}

TEST(Command, BenchFlagsAFallback) {
  const Result result = run("bench --impl=reference --sum --sdt=f16:f16:f16 64");
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(has(result.out, "cpu:reference !"));
  EXPECT_TRUE(has(result.out, "sum 3*f16 64"));
  EXPECT_TRUE(has(result.out, "geometric mean"));
}

TEST(Command, BenchPrintsOnlyJsonOnRequest) {
  const Result result = run("bench --json --no-check --reorder --ddt=s8,s4 64_ncaf\xE9");
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(result.out.starts_with("{\n") && result.out.ends_with("\n}\n")) << result.out;
  EXPECT_TRUE(has(result.out, "\"name\": \"caf\xEF\xBF\xBD\""));
  EXPECT_TRUE(has(result.out, "\"checked\": false"));
  EXPECT_TRUE(has(result.out, "\"bytes\": 320"));
  EXPECT_TRUE(has(result.out, "\"status\": \"refused\""));
}

TEST(Command, DevicesListsTheCpu) {
  const Result result = run("devices --engine=CPU");
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(result.out.starts_with("cpu")) << result.out;
  EXPECT_FALSE(has(result.out, "cuda"));
}

TEST(Command, ConvertTakesNegativeValues) {
  for (const std::string value : {"1.5", "inf", ".25", "0x1p-3", "1e-3"}) {
    const Result result = run("convert -" + value);
    EXPECT_EQ(result.status, 0) << result.err;
    EXPECT_NE(result.out, run("convert " + value).out);
  }
}

}  // namespace
}  // namespace treadle::cli
