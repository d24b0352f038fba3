// The named conversions on the host, against an H100's results.
#include <gtest/gtest.h>

#include <array>
#include <cfenv>
#include <thread>

#include "host_checks.hpp"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace treadle::golden {
namespace {

TEST(NamedConversions, HaveTheRecordedTypes) {
  ASSERT_EQ(records().size(), 204U);
  const auto same = [](Type a, Type b) { return a.kind == b.kind && a.width == b.width; };
  for (const Record& record : records()) {
    EXPECT_TRUE(same(record.function.source, record.source)) << record.function.name;
    EXPECT_TRUE(same(record.function.result, record.result)) << record.function.name;
  }
}

TEST(NamedConversions, MatchEdges) { expect_host_edges(); }

TEST(NamedConversions, MatchQuickDigests) { expect_host_digests(Depth::quick); }

TEST(NamedConversions, DISABLED_FullDigests) {
  expect_host_digests(Depth::full, std::thread::hardware_concurrency());
}

// Constant evaluation also rejects any undefined shift or overflow on the way.
TEST(NamedConversions, GiveTheSameAtCompileTime) {
  static constexpr std::array<u64, 6> inputs = {
      0, 1, ~u64{0}, u64{1} << 63, 0x3fb99999'3dcc2e66, 0xc3e00000'cf00fbff};
  static constexpr auto results = [] {
    std::array<std::array<u64, inputs.size()>, std::size(declarations)> table{};
    for (std::size_t f = 0; f < table.size(); ++f) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        table[f][i] = evaluate(declarations[f].id, inputs[i]);
      }
    }
    return table;
  }();
  for (std::size_t f = 0; f < results.size(); ++f) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const volatile u64 input = inputs[i];
      EXPECT_EQ(results[f][i], evaluate(declarations[f].id, input)) << declarations[f].name;
    }
  }
}

class ConversionsInAnotherEnvironment : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(std::fegetenv(&saved_), 0); }
  void TearDown() override { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

TEST_F(ConversionsInAnotherEnvironment, IgnoreTheRoundingMode) {
  for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
    SCOPED_TRACE(mode);
    ASSERT_EQ(std::fesetround(mode), 0);
    expect_host_edges();
  }
}

TEST_F(ConversionsInAnotherEnvironment, IgnoreFlushToZero) {
#ifdef __SSE__
  constexpr unsigned flush_results = 0x8000, flush_operands = 0x0040;
  _mm_setcsr(_mm_getcsr() | flush_results | flush_operands);
  const volatile float subnormal = 0x1p-140f;
  ASSERT_EQ(bits_of(subnormal * 2), 0U);
  expect_host_edges();
#else
  GTEST_SKIP() << "the test sets flush-to-zero on x86 only";
#endif
}

}  // namespace
}  // namespace treadle::golden
