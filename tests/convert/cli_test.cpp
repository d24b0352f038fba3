// The table that `treadle convert` prints.
#include <gtest/gtest.h>

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "../../cli/convert.hpp"

namespace treadle::cli {
namespace {

/// The first line of the table for `value` that starts with `start`, with single spaces.
std::string row(const std::string& value, std::string_view start) {
  std::stringstream table;
  show_conversions(value, table);
  for (std::string line; std::getline(table, line);) {
    std::istringstream words(line);
    std::string joined;
    for (std::string word; words >> word;) joined += (joined.empty() ? "" : " ") + word;
    if (joined.starts_with(start)) return joined;
  }
  return "";
}

TEST(ConvertCommand, ShowsBitsResultAndError) {
  EXPECT_EQ(row("0.1", "0.1"), "0.1 is read as the f64 0x3fb999999999999a (0x1.999999999999ap-4)");
  EXPECT_EQ(row("0.1", "f16 nearest"), "f16 nearest_even 0x2e66 0.0999755859375 -2.44e-05");
  EXPECT_EQ(row("0.1", "bf16 up"), "bf16 up 0x3dcd 0.10009765625 +9.77e-05");
  EXPECT_EQ(row("-2.5", "s8 down"), "s8 down 0xfd -3 -0.5");
  EXPECT_EQ(row("0x1.8p1", "e2m1 toward_zero"), "e2m1 toward_zero 0x5 3 0");
}

TEST(ConvertCommand, HasEveryFormatInEveryMode) {
  for (const std::string format :
       {"f32", "bf16", "f16", "e4m3", "e5m2", "e2m1", "e8m0", "s32", "s8", "u8"}) {
    for (const char* mode : {" nearest_even", " toward_zero", " up", " down", " stochastic"}) {
      EXPECT_NE(row("0.1", format + mode), "") << format << mode;
    }
  }
}

TEST(ConvertCommand, ShowsTheChanceOfEachStochasticResult) {
  EXPECT_EQ(row("1.25", "u8 stochastic 75"), "u8 stochastic 75% 0x01 1 -0.25");
  EXPECT_EQ(row("1.25", "u8 stochastic 25"), "u8 stochastic 25% 0x02 2 +0.75");
  EXPECT_EQ(row("1.25", "f16 stochastic"), "f16 stochastic 0x3d00 1.25 0");
}

TEST(ConvertCommand, ShowsSaturationOnlyWhereItMatters) {
  EXPECT_EQ(row("500", "e4m3 up"), "e4m3 up 0x7f nan -");
  EXPECT_EQ(row("500", "e4m3 up, saturate"), "e4m3 up, saturate 0x7e 448 -52");
  EXPECT_EQ(row("500", "f16 up, saturate"), "");
}

TEST(ConvertCommand, AcceptsSpecialValues) {
  EXPECT_EQ(row("-inf", "f16 up"), "f16 up 0xfc00 -inf 0");
  EXPECT_EQ(row("nan", "bf16 up"), "bf16 up 0x7fc0 nan -");
  EXPECT_EQ(row("-0", "f32 up"), "f32 up 0x80000000 -0 0");
  EXPECT_EQ(row("5e-324", "e5m2 down"), "e5m2 down 0x00 0 -4.94e-324");
}

TEST(ConvertCommand, NamesBadTextAndPrintsNothing) {
  for (const std::string text : {"", "abc", "1.5x", " 1", "1 ", "--1", "0x", "1e999", "1e-999"}) {
    std::ostringstream out;
    try {
      show_conversions(text, out);
      ADD_FAILURE() << "accepted '" << text << "'";
    } catch (const std::invalid_argument& error) {
      EXPECT_NE(std::string(error.what()).find("'" + text + "'"), std::string::npos);
    }
    EXPECT_EQ(out.str(), "");
  }
}

}  // namespace
}  // namespace treadle::cli
