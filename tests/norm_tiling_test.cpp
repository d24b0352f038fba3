// The GPU's choice of tiles, for devices that are not here.

#include "gpu/norm_tiling.hpp"

#include <gtest/gtest.h>

namespace treadle::detail::gpu {
namespace {

constexpr DeviceFacts h100{.multiprocessors = 132,
                           .max_threads = 1024,
                           .local_bytes = 49152,
                           .has_f64 = true,
                           .max_cluster = 8};

NormTiling first_choice(const NormShape& shape, const NormKernelFacts& kernel,
                        const DeviceFacts& device) {
  NormTiling tiling{};
  for (const Sharing scheme : {Sharing::resident, Sharing::cluster, Sharing::split}) {
    if (choose_tiling(shape, kernel, device, scheme, tiling) == nullptr) return tiling;
  }
  ADD_FAILURE() << "every scheme refuses";
  return tiling;
}

TEST(NormTiling, BatchOneFillsTheDevice) {
  for (const bool last : {true, false}) {
    for (const std::int64_t groups : {1, 32}) {
      const NormTiling tiling = first_choice({1, 128, 1 << 18, groups}, {last, 8, 2, false}, h100);
      EXPECT_GE(tiling.work_groups(), 2 * h100.multiprocessors) << last << " " << groups;
    }
  }
}

TEST(NormTiling, TwoWorkGroupsOfAGradientFitOnAMultiprocessor) {
  const NormKernelFacts gradient{false, 8, 4, true, 2};
  for (const std::int64_t size : {3, 6, 10, 24, 40, 80, 150}) {
    for (const std::int64_t positions : {256, 1024, 9216}) {
      EXPECT_LE(first_choice({8, 32 * size, positions, 32}, gradient, h100).threads, usual_threads)
          << size << " " << positions;
    }
  }
}

TEST(NormTiling, TilesCoverTheTensorWithinTheDevicesLimits) {
  for (const DeviceFacts& device : {h100, DeviceFacts{}}) {
    for (const std::int64_t size : {1, 3, 10, 64, 385, 5000}) {
      for (const std::int64_t positions : {1LL, 49LL, 4096LL, 1LL << 32}) {
        for (const bool last : {true, false}) {
          const NormShape shape{3, 6 * size, positions, 6};
          const NormTiling t = first_choice(shape, {last, 8, 4, true}, device);
          EXPECT_GE(std::int64_t{t.slabs} * t.tile_channels, shape.channels);
          EXPECT_GE(std::int64_t{t.splits} * t.tile_positions, positions);
          EXPECT_LE(t.across * t.down, t.threads);
          EXPECT_LE(t.threads, std::min(device.max_threads, max_norm_threads));
          EXPECT_EQ(t.threads % widest_sub_group, 0);
        }
      }
    }
  }
}

}  // namespace
}  // namespace treadle::detail::gpu
