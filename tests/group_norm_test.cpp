// Group normalization on data that breaks naive statistics, against values worked out by hand.

#include <cmath>
#include <functional>
#include <limits>

#include "engines.hpp"

namespace treadle::test {
namespace {

using Values =
    std::function<double(std::int64_t sample, std::int64_t channel, std::int64_t position)>;

class GroupNormData : public OnEachEngine {
 protected:
  /// Both layouts and every implementation give `expected`, within `tolerance` of it or of 1.
  void expect(const Dims& dims, std::int64_t groups, const Values& input, const Values& expected,
              double tolerance) const {
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
      const TensorDesc desc(dims, DType::f32, layout);
      const auto each = [&](const auto& visit) {
        for (std::int64_t i = 0; i < desc.elements(); ++i) {
          const Dims at{i / dims[2] / dims[1], i / dims[2] % dims[1], i % dims[2]};
          visit(at, desc.offset(at));
        }
      };
      std::vector<float> x(desc.elements());
      each([&](const Dims& p, auto at) { x[at] = static_cast<float>(input(p[0], p[1], p[2])); });
      const Buffer src = upload(x);
      for_each_plan(GroupNorm{.src = desc, .groups = groups}, [&](const auto& norm) {
        const Buffer dst = poisoned<float>(x.size());
        norm(stream(), {.src = src.data(), .dst = dst.data()});
        const std::vector<float> y = download<float>(dst);
        int wrong = 0;
        each([&](const Dims& p, auto at) {
          const double want = expected(p[0], p[1], p[2]);
          const bool right = std::isnan(want) ? std::isnan(y[at])
                                              : std::abs(y[at] - want) <=
                                                    tolerance * std::max(1.0, std::abs(want));
          if (!right && wrong++ == 0) {
            ADD_FAILURE() << desc.tag() << " at " << to_string(p) << ": " << y[at] << " for "
                          << want;
          }
        });
      });
    }
  }
};

double alternate(std::int64_t channel, std::int64_t position) {
  return (channel + position) % 2 == 0 ? -1 : 1;
}

TEST_P(GroupNormData, SurvivesAnOffset) {
  for (const std::int64_t positions : {16, 33 * 33, 40001}) {
    expect(
        {1, 32, positions}, 2, [](auto, auto c, auto p) { return 30001 + alternate(c, p); },
        [](auto, auto c, auto p) { return alternate(c, p) / std::sqrt(1 + 1e-5); }, 5e-7);
  }
}

TEST_P(GroupNormData, GivesZerosForConstantData) {
  for (const double value : {3000.7, -1e30}) {
    for (const std::int64_t positions : {1, 33 * 33, 20000}) {
      expect({1, 32, positions}, 2, [&](auto...) { return value; }, [](auto...) { return 0.0; }, 0);
    }
  }
}

// One element is 1e6 above the others, wherever a kernel may take its first guess at the mean from.
TEST_P(GroupNormData, SurvivesAnOutlier) {
  constexpr std::int64_t positions = 4096;
  constexpr double count = 4 * positions;
  for (const std::int64_t place : {0, 128, 256, 512, 1024, 2048}) {
    const auto is_outlier = [&](auto c, auto p) { return c % 4 == 0 && p == place; };
    expect(
        {1, 8, positions}, 2,
        [&](auto, auto c, auto p) { return is_outlier(c, p) ? 1000005.0 : 5; },
        [&](auto, auto c, auto p) {
          return (is_outlier(c, p) ? count - 1 : -1) / std::sqrt(count - 1);
        },
        2e-5);
  }
}

TEST_P(GroupNormData, SurvivesSquaresThatOverflowInSomeGroups) {
  for (const std::int64_t positions : {6, 5000}) {
    expect(
        {2, 8, positions}, 4,
        [](auto, auto c, auto p) { return (c / 2 % 2 == 0 ? 1e30 : 1e3) * (3 + alternate(c, p)); },
        [](auto, auto c, auto p) { return alternate(c, p); }, 1e-5);
  }
}

TEST_P(GroupNormData, KeepsNanAndInfinityInTheirGroup) {
  for (const double bad : {std::nan(""), std::numeric_limits<double>::infinity()}) {
    for (const std::int64_t positions : {6, 5000}) {
      expect(
          {2, 6, positions}, 3,
          [&](auto n, auto c, auto p) {
            return n == 1 && c == 3 && p == 4 ? bad : 100 * alternate(c, p);
          },
          [](auto n, auto c, auto p) {
            return n == 1 && c / 2 == 1 ? std::nan("") : alternate(c, p);
          },
          1e-6);
    }
  }
}

TEST_P(GroupNormData, GivesTheTrueGradients) {
  const TensorDesc desc({1, 2, 2}, DType::f32);
  const Buffer x = upload<float>({-3, -1, 1, 3});
  const Buffer scale = upload<float>({2, 1});
  const Buffer dy = upload<float>({1, 0, 0, 0});
  const Buffer mean = poisoned<float>(1);
  const Buffer variance = poisoned<float>(1);
  const Buffer y = poisoned<float>(4);
  plan(engine(), GroupNorm{.src = desc, .epsilon = 0}, tested_entries())(
      stream(), {.src = x.data(),
                 .dst = y.data(),
                 .mean = mean.data<float>(),
                 .variance = variance.data<float>()});
  EXPECT_EQ(download<float>(mean)[0], 0);
  EXPECT_EQ(download<float>(variance)[0], 5);

  for_each_plan(GroupNormBackward{.src = desc, .epsilon = 0}, [&](const auto& backward) {
    const Buffer dx = poisoned<float>(4);
    const Buffer diff_scale = poisoned<float>(2);
    const Buffer diff_shift = poisoned<float>(2);
    backward(stream(), {.src = x.data(),
                        .scale = scale.data(),
                        .mean = mean.data<float>(),
                        .variance = variance.data<float>(),
                        .diff_dst = dy.data(),
                        .diff_src = dx.data(),
                        .diff_scale = diff_scale.data(),
                        .diff_shift = diff_shift.data()});
    const std::vector<double> expected{0.6, -0.8, -0.2, 0.4};
    for (int i = 0; i < 4; ++i)
      EXPECT_NEAR(download<float>(dx)[i], expected[i] / std::sqrt(5), 2e-7);
    EXPECT_NEAR(download<float>(diff_scale)[0], -3 / std::sqrt(5), 3e-7);
    EXPECT_EQ(download<float>(diff_scale)[1], 0);
    EXPECT_EQ(download<float>(diff_shift), (std::vector<float>{1, 0}));
  });
}

TEST_P(GroupNormData, RepeatsItsBitsWithLittleScratch) {
  const TensorDesc desc({2, 64, 3000}, DType::f32, Layout::channels_last);
  std::vector<float> x(desc.elements());
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i));
  const Buffer src = upload(x);
  const Buffer dst = poisoned<float>(x.size());
  const auto norm =
      plan(engine(), GroupNorm{.src = desc, .groups = 8, .post_ops = {swish()}}, tested_entries());
  EXPECT_LT(norm.scratch_bytes(), desc.bytes() / 16);
  norm(stream(), {.src = src.data(), .dst = dst.data()});
  const std::vector<float> first = download<float>(dst);
  for (int i = 0; i < 5; ++i) {
    norm(stream(), {.src = src.data(), .dst = dst.data()});
    ASSERT_TRUE(download<float>(dst) == first);
  }
}

INSTANTIATE_TEST_SUITE_P(On, GroupNormData, all_engines(), engine_label);

}  // namespace
}  // namespace treadle::test
