// The values that a concat's problem line gives its sources.

#include <gtest/gtest.h>

#include <map>

#include "benchdnn/reader.hpp"
#include "ops/concat.hpp"
#include "test_data.hpp"

namespace treadle::test {
namespace {

/// The first element of each argument, by its label. All must have elements of 4 bytes.
template <class T>
std::map<std::string, T> first_elements(const cli::Case& problem) {
  using Traits = detail::Traits<Concat>;
  const detail::cpu::Threads threads({.threads = 1});
  std::map<std::string, T> first;
  for (const auto& argument : Traits::arguments(Traits::complete(std::get<Concat>(problem.op)))) {
    if (argument.use == detail::Use::none) continue;
    std::vector<T> data(argument.desc.elements());
    cli::fill_with_data(problem, argument, 0, {}, threads,
                        reinterpret_cast<std::byte*>(data.data()));
    first[argument.label()] = data[0];
  }
  return first;
}

TEST(ConcatDriver, EachSourceGetsTheValuesOfItsLastEntry) {
  const cli::Case problem = cli::read_line(
      "--concat --attr-scales=msrc0:common:16+msrc1:common:32+msrc2:common:64+msrc2:common+"
      "dst:common:8 --attr-zero-points=msrc1:common:100 1x1:1x2:1x3")[0];
  const auto scales = first_elements<float>(problem);
  EXPECT_EQ(scales.at("src_quantizations.scale[0]"), 16);
  EXPECT_EQ(scales.at("src_quantizations.scale[1]"), 32);
  EXPECT_LE(scales.at("src_quantizations.scale[2]"), 4);  // Drawn.
  EXPECT_EQ(scales.at("dst_quantization.scale"), 8);
  EXPECT_EQ(first_elements<std::int32_t>(problem).at("src_quantizations.zero_point[1]"), 100);
}

}  // namespace
}  // namespace treadle::test
