#include "problems.hpp"

namespace treadle::test {
namespace {

class ShuffleData : public Problems {};

TEST_P(ShuffleData, Problems) {
  check_hard("shuffle.txt", {"convert", "transpose", "gather", "map", "composed"},
             {"copy", "map", "composed", "reference"});
}

TEST_P(ShuffleData, TakesOneOfEachGroupInTurnAndBackAgain) {
  const TensorDesc row({1, 6}, DType::s32);
  const std::vector<std::int32_t> plain{0, 1, 2, 3, 4, 16777217};
  const std::vector<std::int32_t> shuffled{0, 2, 4, 1, 3, 16777217};
  for_each_plan(Shuffle{.src = row, .group_size = 2}, [&](const auto& planned) {
    const Buffer src = upload(plain);
    const Buffer dst = poisoned<std::int32_t>(6);
    planned(stream(), {.src = src.data(), .dst = dst.data()});
    EXPECT_EQ(download<std::int32_t>(dst), shuffled);
  });
  // The gradient of a permutation is its inverse.
  for_each_plan(ShuffleBackward{.diff_dst = row, .group_size = 2}, [&](const auto& planned) {
    const Buffer diff_dst = upload(shuffled);
    const Buffer diff_src = poisoned<std::int32_t>(6);
    planned(stream(), {.diff_dst = diff_dst.data(), .diff_src = diff_src.data()});
    EXPECT_EQ(download<std::int32_t>(diff_src), plain);
  });
}

INSTANTIATE_TEST_SUITE_P(On, ShuffleData, all_engines(), engine_label);

TEST(Shuffle, RefusesBadRequests) {
  const Stream stream(Engine::cpu());
  const TensorDesc row({1, 6}, DType::f32);
  const auto planning = [&](const auto& op) { return refusal([&] { plan(stream.engine(), op); }); };
  EXPECT_EQ(planning(Shuffle{.src = row, .axis = -1}),
            "shuffle: axis is -1; it must be one of the tensor's 2 axes");
  EXPECT_EQ(planning(Shuffle{.src = row, .group_size = 4}),
            "shuffle: group_size is 4; it must be at least 1 and divide the axis's size, 6");
  EXPECT_EQ(
      planning(ShuffleBackward{.diff_dst = row, .group_size = 0}),
      "shuffle_backward: group_size is 0; it must be at least 1 and divide the axis's size, 6");

  std::vector<float> memory(6);
  const auto planned = plan(stream.engine(), Shuffle{.src = row, .group_size = 2});
  EXPECT_EQ(refusal([&] { planned(stream, {.src = memory.data(), .dst = memory.data()}); }),
            "shuffle: dst overlaps src; they must be apart");
}

}  // namespace
}  // namespace treadle::test
