#include <random>
#include <set>

#include "core/overlap.hpp"
#include "engines.hpp"

namespace treadle::test {
namespace {

TEST(Tensor, TagsGiveTheirStrides) {
  const Dims dims{2, 20, 3, 5};
  EXPECT_EQ(TensorDesc(dims, DType::f32).strides(), (Dims{300, 15, 5, 1}));
  const TensorDesc last(dims, DType::f32, Layout::channels_last);
  EXPECT_EQ(last.strides(), (Dims{300, 1, 100, 20}));
  for (const char* tag : {"axb", "acdb", "nhwc", "ohwi", "@300x1x100x20"}) {
    EXPECT_EQ(TensorDesc(dims, DType::f32, tag), last) << tag;
  }
  EXPECT_EQ(TensorDesc(dims, DType::f32, "hwio").strides(), (Dims{1, 2, 200, 40}));
}

TEST(Tensor, BlocksArePadded) {
  const TensorDesc desc({2, 20, 3, 5}, DType::bf16, "nChw16c");
  EXPECT_EQ(desc.padded_dims(), (Dims{2, 32, 3, 5}));
  EXPECT_EQ(desc.bytes(), 2U * 32 * 15 * 2);
  EXPECT_EQ(desc.offset({1, 18, 2, 4}), 480 + 240 + 14 * 16 + 2);
  EXPECT_EQ(TensorDesc({40, 7}, DType::f32, "Ab32a").offset({33, 2}), 7 * 32 + 2 * 32 + 1);
  // Channel 14 is 3 * 4 + 2.
  EXPECT_EQ(TensorDesc({16, 16, 1}, DType::s8, "OIw4i16o4i").offset({5, 14, 0}),
            3 * 64 + 5 * 4 + 2);
}

TEST(Tensor, NegativeStridesMoveTheOrigin) {
  const TensorDesc desc = TensorDesc::strided({3, 4}, DType::f32, {-10, 1});
  EXPECT_EQ(desc.origin(), 80U);
  EXPECT_EQ(desc.bytes(), 96U);
}

TEST(Tensor, TagReadsBack) {
  for (const char* tag :
       {"abx", "axb", "dcba", "aBx8b", "ABx4b8a2b", "@0x100x-10x1", "aBx4b@900x300x50x4"}) {
    for (const Dims& dims : {Dims{2, 9, 3, 5}, Dims{1, 1, 3, 1}, Dims{2, 0, 3, 5}}) {
      const TensorDesc desc(dims, DType::f16, tag);
      EXPECT_EQ(TensorDesc(dims, DType::f16, desc.tag()), desc) << tag << " as " << desc.tag();
    }
  }
}

TEST(Tensor, BadDescriptorsAreRefused) {
  EXPECT_EQ(refusal([] { TensorDesc({2, -1}, DType::f32); }),
            "tensor: dims[1] is -1; it must be at least 0");
  for (const char* tag :
       {"abc", "aa", "aB16", "aB16z", "aB0b", "@1", "@1xx2", "a?", "aB99999999999b"}) {
    EXPECT_NE(refusal([&] { TensorDesc({2, 3}, DType::f32, tag); }), "") << tag;
  }
  const auto limit = [](const auto& call) { return refusal(call, ErrorCode::limit_exceeded); };
  EXPECT_EQ(limit([] { TensorDesc({1LL << 32, 1LL << 32}, DType::u8); }),
            "tensor: 4294967296x4294967296 of u8 spans more than the limit of 2^62 bytes");
  EXPECT_NE(limit([] { TensorDesc::strided({3}, DType::f32, {INT64_MIN}); }), "");
  EXPECT_EQ(limit([] { Dims(std::vector<std::int64_t>(13, 1)); }),
            "tensor: 13 axes; the limit is 12");
  EXPECT_EQ(TensorDesc({1LL << 31, 1LL << 31}, DType::u8).bytes(), 1ULL << 62);
}

TEST(Tensor, OverlapAgreesWithCountingBytes) {
  std::mt19937 random(1);
  const auto below = [&](int n) { return static_cast<std::int64_t>(random() % n); };
  const auto draw = [&] {
    return TensorDesc::strided({1 + below(3), 1 + below(4)},
                               below(2) == 0 ? DType::f16 : DType::f32,
                               {below(25) - 12, below(9) - 4});
  };
  const auto bytes = [](const TensorDesc& desc, std::int64_t start) {
    std::set<std::int64_t> all;
    const int size = size_of(desc.dtype());
    for (std::int64_t i = 0; i < desc.elements() * size; ++i) {
      all.insert(start +
                 desc.offset({i / size / desc.dims()[1], i / size % desc.dims()[1]}) * size +
                 i % size);
    }
    return all;
  };
  for (int i = 0; i < 5000; ++i) {
    const TensorDesc a = draw();
    const TensorDesc b = draw();
    const std::int64_t distance = 2 * below(40) - 40;
    const std::set<std::int64_t> own = bytes(a, 0);
    ASSERT_EQ(detail::overlaps_itself(a), std::ssize(own) < a.elements() * size_of(a.dtype()));
    ASSERT_EQ(
        detail::overlap(a, b, distance),
        std::ranges::any_of(bytes(b, distance), [&](auto byte) { return own.contains(byte); }));
  }
}

}  // namespace
}  // namespace treadle::test
