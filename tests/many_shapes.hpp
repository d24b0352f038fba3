#pragma once

#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <random>
#include <vector>

#include "sanitizers.hpp"

namespace treadle::test {

using SmallShape = std::array<std::int64_t, 5>;
/// Over a million shapes of five axes have no more elements than this.
inline constexpr std::int64_t small_shape_elements = 3000;

/// Appends every way to finish `shape` from `axis` on, with up to `room` elements.
inline void add_shapes(SmallShape shape, std::size_t axis, std::int64_t room, std::size_t count,
                       std::vector<SmallShape>& shapes) {
  if (axis == shape.size()) return shapes.push_back(shape);
  for (shape[axis] = 1; shape[axis] <= room && shapes.size() < count; ++shape[axis]) {
    add_shapes(shape, axis + 1, room / shape[axis], count, shapes);
  }
}

/// Calls `use` with `count` different shapes. After the first tenth, which lets scratch and bounded
/// caches fill, the heap must grow by less than 256 KiB.
inline void expect_flat_memory(std::size_t count,
                               const std::function<void(std::size_t, const SmallShape&)>& use) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer's allocator keeps what is freed";
  std::vector<SmallShape> shapes;
  add_shapes({}, 0, small_shape_elements, count, shapes);
  ASSERT_EQ(shapes.size(), count);
  std::ranges::shuffle(shapes, std::mt19937(1));
  const auto in_use = [] {
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
  };
  std::int64_t settled = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (i == count / 10) settled = in_use();
    use(i, shapes[i]);
  }
  const std::int64_t growth = in_use() - settled;
  std::printf("the heap grew by %lld bytes\n", static_cast<long long>(growth));
  EXPECT_LT(growth, 256 << 10);
}

}  // namespace treadle::test
