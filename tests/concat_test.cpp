#include <numeric>

#include "problems.hpp"

namespace treadle::test {
namespace {

class ConcatData : public Problems {};

TEST_P(ConcatData, Problems) {
  check_hard("concat.txt", {"rows", "batch", "parts", "composed"},
             {"rows", "parts", "composed", "reference"});
}

TEST_P(ConcatData, JoinsRowsOfDifferentTypesAndScales) {
  const Buffer a = upload<float>({1, 2, 3, 4});
  const Buffer b = upload<std::int8_t>({-6, 10});
  const Buffer scale = upload<float>({0.5F});
  const Concat op{.srcs = {{{2, 2}, DType::f32}, {{2, 0}, DType::f16}, {{2, 1}, DType::s8}},
                  .src_quantizations = {{}, {}, {.scale = per_tensor}}};
  for_each_plan(op, [&](const auto& planned) {
    const Buffer dst = poisoned<float>(6);
    planned(stream(), {.srcs = {a.data(), nullptr, b.data()},
                       .dst = dst.data(),
                       .src_quantizations = {{}, {}, {.scale = scale.data<float>()}}});
    EXPECT_EQ(download<float>(dst), (std::vector<float>{1, 2, -3, 3, 4, 5}));
  });
}

TEST_P(ConcatData, RoundsOnceAndKeepsTheBitsOfCopies) {
  const Buffer whole = upload<std::int32_t>({67371009});
  const Buffer nan = upload<std::uint16_t>({0xff81});
  const Concat op{.srcs = {{{1}, DType::bf16}, {{1}, DType::s32}}, .axis = 0};
  for_each_plan(op, [&](const auto& planned) {
    // The reference passes through double, which keeps no NaN's payload.
    if (planned.implementation() == "cpu:reference") return;
    const Buffer dst = poisoned<std::uint16_t>(2);
    planned(stream(), {.srcs = {nan.data(), whole.data()}, .dst = dst.data()});
    EXPECT_EQ(download<std::uint16_t>(dst), (std::vector<std::uint16_t>{0xff81, 0x4c81}));
  });
}

TEST_P(ConcatData, TakesTheMostInputs) {
  // Input i is the pair 2i, 2i + 1 as a column, so the rows are the even numbers and the odd ones.
  std::vector<std::int32_t> numbers(std::size_t{2} * max_inputs);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Buffer src = upload(numbers);
  Concat::Args args;
  std::vector<std::int32_t> expected(numbers.size());
  for (int i = 0; i < max_inputs; ++i) {
    args.srcs.push_back(src.data<std::int32_t>() + std::ptrdiff_t{2} * i);
    expected[i] = 2 * i;
    expected[max_inputs + i] = 2 * i + 1;
  }
  const Concat op{.srcs = std::vector(max_inputs, TensorDesc({2, 1}, DType::s32))};
  for_each_plan(op, [&](const auto& planned) {
    const Buffer dst = poisoned<std::int32_t>(expected.size());
    args.dst = dst.data();
    planned(stream(), args);
    EXPECT_EQ(download<std::int32_t>(dst), expected);
  });
}

INSTANTIATE_TEST_SUITE_P(On, ConcatData, all_engines(), engine_label);

// Large enough for the CPU to store past its cache.
TEST(Concat, StreamsShortAndLongRows) {
  const Stream stream(Engine::cpu());
  for (const std::int64_t width : {3, 701}) {
    const std::int64_t rows = 9'000'000 / (2 * width + 1);
    std::vector<std::int32_t> a(rows * width);
    std::vector<std::int32_t> b(rows * (width + 1));
    std::vector<std::int32_t> dst(a.size() + b.size());
    std::int32_t next = 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t i = 0; i < width; ++i) a[row * width + i] = next++;
      for (std::int64_t i = 0; i <= width; ++i) b[row * (width + 1) + i] = next++;
    }
    const Concat op{.srcs = {{{rows, width}, DType::s32}, {{rows, width + 1}, DType::s32}}};
    plan(stream.engine(), op)(stream, {.srcs = {a.data(), b.data()}, .dst = dst.data()});
    next = 0;
    EXPECT_TRUE(std::ranges::all_of(dst, [&](std::int32_t x) { return x == next++; })) << width;
  }
}

TEST(Concat, RefusesBadRequests) {
  const Stream stream(Engine::cpu());
  const TensorDesc a({2, 3}, DType::f32);
  const auto planning = [&](const Concat& op, ErrorCode code = ErrorCode::invalid_argument) {
    return refusal([&] { plan(stream.engine(), op); }, code);
  };
  EXPECT_EQ(planning({}), "concat: srcs is empty; it must have at least 1 tensor");
  EXPECT_EQ(planning({.srcs = {a}, .axis = 2}),
            "concat: axis is 2; it must be one of the sources' 2 axes");
  EXPECT_EQ(planning({.srcs = {a, {{3, 3}, DType::f32}}}),
            "concat: srcs[1] has the shape 3x3; but for axis 1 it must have that of srcs[0], 2x3");
  EXPECT_EQ(planning({.srcs = {a, a}, .dst = a}),
            "concat: dst has the shape 2x3; it must have that of the joined sources, 2x6");
  EXPECT_EQ(planning({.srcs = {a, a}, .src_quantizations = {Quantization{}}}),
            "concat: src_quantizations has 1 entries; it must have 2");
  EXPECT_EQ(planning({.srcs = std::vector(max_inputs + 1, a)}, ErrorCode::limit_exceeded),
            "concat: 4097 inputs; the limit is 4096");

  std::vector<float> memory(24);
  const auto planned = plan(stream.engine(), Concat{.srcs = {a, a}});
  const auto calling = [&](const Concat::Args& args) {
    return refusal([&] { planned(stream, args); });
  };
  EXPECT_EQ(calling({.srcs = {&memory[12]}, .dst = memory.data()}),
            "concat: srcs has 1 entries; it must have 2");
  EXPECT_EQ(calling({.srcs = {&memory[12], &memory[6]}, .dst = memory.data()}),
            "concat: dst overlaps srcs[1]; they must be apart");
}

}  // namespace
}  // namespace treadle::test
