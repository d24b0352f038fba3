#include "problems.hpp"

#include <array>

namespace treadle::test {
namespace {

/// Whether its GPU kernels use sub-groups. SYCL on a CPU runs the two kinds apart.
bool reduces(const cli::Case& problem) {
  return std::ranges::any_of(
      std::array{"--gnorm", "--bnorm", "--lnorm", "--softmax", "--reduction", "--prelu"},
      [&](const char* driver) { return problem.line.starts_with(driver); });
}

TEST_P(Problems, Coverage) {
  EXPECT_FALSE(
      check(std::filesystem::path(TREADLE_SUITES) / "coverage.txt", {{}}, std::not_fn(reduces))
          .empty());
}

TEST_P(Problems, CoverageOfReducing) {
  EXPECT_FALSE(
      check(std::filesystem::path(TREADLE_SUITES) / "coverage.txt", {{}}, reduces).empty());
}

TEST_P(Problems, Eltwise) { check_hard("eltwise.txt", {"pointwise", "map"}, {"map", "reference"}); }

TEST_P(Problems, Binary) {
  check_hard("binary.txt", {"pointwise", "map", "composed"}, {"map", "composed", "reference"});
}

TEST_P(Problems, Sum) { check_hard("sum.txt", {"sum", "map", "composed"}, {"map", "composed"}); }

TEST_P(Problems, Reorder) {
  check_hard("reorder.txt", {"convert", "transpose", "map", "composed"},
             {"copy", "transpose", "map", "composed"});
}

TEST_P(Problems, GroupNorm) {
  check_hard("group_norm.txt", {"rows", "resident", "split", "composed"},
             {"norm", "composed", "reference"});
}

TEST_P(Problems, SubGroups) { check_hard("sub_groups.txt", {"resident", "split"}, {"norm"}); }

// One kernel, whose teams all that run along rows share: each takes long to compile for wide
// groups.
TEST_P(Problems, SubGroupsAlongRows) {
  for (const cli::Case& problem :
       cli::read_line("--softmax --dir=BWD_D 700x4 300x64 3x1024 2x2560")) {
    EXPECT_EQ(cli::Trial(problem, stream()).check().failure, "") << problem.line;
  }
}

INSTANTIATE_TEST_SUITE_P(On, Problems, all_engines(), engine_label);

}  // namespace
}  // namespace treadle::test
