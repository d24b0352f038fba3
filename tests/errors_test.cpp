// Bad requests get an error that names the cause, and write nothing.

#include "engines.hpp"

namespace treadle::test {
namespace {

const TensorDesc image({2, 6, 4}, DType::f32);

template <class Op>
std::string plan_refusal(const Op& op, ErrorCode code = ErrorCode::invalid_argument) {
  return refusal([&] { plan(Engine::cpu(), op); }, code);
}

TEST(Errors, NameTheArgumentAndTheRule) {
  const TensorDesc other({2, 5, 4}, DType::f32);
  EXPECT_EQ(plan_refusal(GroupNorm{.src = image, .groups = 0}),
            "group_norm: groups is 0; it must be at least 1");
  EXPECT_EQ(plan_refusal(GroupNorm{.src = image, .groups = 4}),
            "group_norm: groups is 4; it must divide the 6 channels");
  EXPECT_EQ(plan_refusal(GroupNorm{}), "group_norm: src is missing; it must be given");
  EXPECT_EQ(plan_refusal(GroupNorm{.src = image, .epsilon = -1}),
            "group_norm: epsilon is -1; it must be finite and at least 0");
  EXPECT_EQ(plan_refusal(GroupNormBackward{.src = image.dense(DType::s8)}),
            "group_norm_backward: src is of type s8; it must be f32, bf16 or f16");
  EXPECT_EQ(plan_refusal(Sum{.srcs = {image, other}}),
            "sum: srcs[1] has the shape 2x5x4; it must have that of srcs[0], 2x6x4");
  EXPECT_EQ(plan_refusal(Sum{.srcs = {image}, .scales = {1, 2}}),
            "sum: scales has 2 values; it must have one for each of the 1 inputs, or none");
  EXPECT_EQ(
      plan_refusal(Binary{.src0 = image, .src1 = other}),
      "binary: src1 has the shape 2x5x4; it must have the axes of 2x6x4, each at that size or 1");
  EXPECT_EQ(plan_refusal(Binary{.src0 = image, .src1 = image, .alg = BinaryAlg::select}),
            "binary: condition is missing; it must be given");
  EXPECT_EQ(plan_refusal(Eltwise{.src = image, .function = clip(2, 1)}),
            "eltwise: function has alpha 2 and beta 1; alpha must be at most beta");
  EXPECT_EQ(plan_refusal(EltwiseBackward{.dst = image, .function = swish()}),
            "eltwise_backward: function is swish; its gradient needs src in place of dst");
  EXPECT_EQ(
      plan_refusal(Reorder{.src = image, .dst = image, .src_quantization = {.scale = per_axis(3)}}),
      "reorder: src_quantization has the mask 8; it must name only the tensor's 3 axes");
  EXPECT_EQ(plan_refusal(Reorder{.src = image,
                                 .dst = TensorDesc::strided({2, 6, 4}, DType::f32, {24, 3, 1})}),
            "reorder: dst has strides 24x3x1; an output's elements must not share an address");
}

TEST(Errors, LimitsAreRefusedByName) {
  EXPECT_EQ(plan_refusal(Sum{.srcs = std::vector(4097, image)}, ErrorCode::limit_exceeded),
            "sum: 4097 inputs; the limit is 4096");
  EXPECT_EQ(plan_refusal(Eltwise{.src = image, .post_ops = PostOps(33, relu())},
                         ErrorCode::limit_exceeded),
            "eltwise: 33 post-ops; the limit is 32");
}

TEST(Errors, EnginesAreRefusedByName) {
  for (const char* name : {"", "tpu", "cpu:mmx", "cuda:x", "sycl:-1"}) {
    EXPECT_TRUE(refusal([&] { Engine::open(name); }).starts_with("engine: ")) << name;
  }
  EXPECT_NE(refusal([] { Engine::open("cuda:999"); }, ErrorCode::unavailable), "");
  EXPECT_NE(refusal([] { Engine::cpu({.threads = -1}); }), "");
}

TEST(Errors, OptionsForceAndExcludeEntries) {
  const Engine cpu = Engine::cpu();
  const GroupNorm op{.src = image, .groups = 2};
  EXPECT_EQ(plan(cpu, op).implementation(), "cpu:norm");
  EXPECT_EQ(plan(cpu, op, {.only = {"composed"}}).implementation(), "cpu:composed");
  EXPECT_EQ(plan(cpu, op, {.exclude = {"cpu:norm"}}).implementation(), "cpu:reference");
  const std::string message =
      refusal([&] { plan(cpu, op, {.only = {"nrom"}}); }, ErrorCode::unsupported);
  EXPECT_TRUE(message.find("'nrom'") != std::string::npos &&
              message.find("cpu:norm") != std::string::npos)
      << message;
  const Verdict first =
      explain(cpu, GroupNorm{.src = TensorDesc({2, 6, 4}, DType::f32, "aBc4b")})[0];
  EXPECT_FALSE(first.accepts);
  EXPECT_EQ(first.reason, "src is neither channels first nor channels last");
}

using Calls = OnEachEngine;

TEST_P(Calls, BadArgumentsAreRefusedBeforeAnyWrite) {
  const Buffer memory = poisoned<float>(4096);
  auto* src = memory.data<float>();
  float* dst = src + 100;
  const auto norm = plan(engine(), GroupNorm{.src = image, .groups = 2}, {.only = {"composed"}});
  const auto refused = [&](const GroupNorm::Args& args, Scratch scratch = {}) {
    return refusal([&] { norm(stream(), args, scratch); });
  };
  EXPECT_EQ(refused({.src = src}),
            "group_norm: dst is null; it must point to the tensor's 192 bytes");
  EXPECT_TRUE(refused({.src = memory.data<char>() + 1, .dst = dst})
                  .ends_with("aligned to its 4-byte elements"));
  EXPECT_TRUE(refused({.src = src, .dst = src + 1}).starts_with("group_norm: dst overlaps src"));
  EXPECT_EQ(refused({.src = src, .dst = dst, .mean = src + 47}),
            "group_norm: mean overlaps src; they must be apart");
  EXPECT_TRUE(
      refused({.src = src, .dst = dst, .supplied_mean = src}).ends_with("no such argument"));
  EXPECT_EQ(refused({.src = src, .dst = dst, .post_ops = {src}}),
            "group_norm: post_ops has 1 pointers; it must have 0");
  EXPECT_TRUE(refused({.src = src, .dst = dst}, {dst + 100, 8})
                  .starts_with("group_norm: scratch has 8 bytes"));
  EXPECT_TRUE(refused({.src = src, .dst = dst}, {dst, 8000})
                  .starts_with("group_norm: scratch overlaps dst"));
  if (engine().kind() != EngineKind::cpu) {
    EXPECT_TRUE(refusal([&] {
                  norm(Stream(Engine::cpu()), {.src = src, .dst = dst});
                }).starts_with("group_norm: stream is of the engine cpu"));
  }
  EXPECT_EQ(download<unsigned char>(memory), std::vector<unsigned char>(memory.bytes(), 0xff));
}

TEST_P(Calls, ExhaustedMemoryIsAnError) {
  EXPECT_NE(refusal([&] { Buffer(engine(), std::size_t{1} << 60); }, ErrorCode::out_of_memory), "");
  EXPECT_EQ(download<int>(upload(std::vector{7})), std::vector{7});
}

TEST_P(Calls, EmptyTensorsNeedNoPointers) {
  const TensorDesc empty({3, 0}, DType::f32);
  EXPECT_NO_THROW(plan(engine(), Binary{.src0 = empty, .src1 = empty})(stream(), {}));
}

INSTANTIATE_TEST_SUITE_P(On, Calls, all_engines(), engine_label);

}  // namespace
}  // namespace treadle::test
