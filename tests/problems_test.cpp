#include "problems.hpp"

namespace treadle::test {
namespace {

TEST_P(Problems, Coverage) {
  EXPECT_FALSE(check(std::filesystem::path(TREADLE_SUITES) / "coverage.txt", {{}}).empty());
}

TEST_P(Problems, Eltwise) { check_hard("eltwise.txt", {"pointwise", "map"}, {"map", "reference"}); }

TEST_P(Problems, Binary) {
  check_hard("binary.txt", {"pointwise", "map", "composed"}, {"map", "composed", "reference"});
}

TEST_P(Problems, Sum) { check_hard("sum.txt", {"sum", "map", "composed"}, {"map", "composed"}); }

TEST_P(Problems, Reorder) {
  check_hard("reorder.txt", {"convert", "transpose", "map", "composed"},
             {"copy", "map", "composed"});
}

TEST_P(Problems, GroupNorm) {
  check_hard("group_norm.txt", {"resident", "split", "composed"},
             {"norm", "composed", "reference"});
}

TEST_P(Problems, SubGroups) { check_hard("sub_groups.txt", {"resident", "split"}, {"norm", "lines"}); }

INSTANTIATE_TEST_SUITE_P(On, Problems, all_engines(), engine_label);

}  // namespace
}  // namespace treadle::test
