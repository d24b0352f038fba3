// What only Treadle's libdnnl does: its refusals, its settings, and its answers to misuse.

#include <dnnl_threadpool.h>
#include <gtest/gtest.h>
#include <oneapi/dnnl/dnnl_graph.h>

#include <cstdlib>
#include <dnnl.hpp>
#include <filesystem>
#include <functional>
#include <thread>

namespace {

using namespace dnnl;
using Tag = memory::format_tag;
using Type = memory::data_type;

dnnl_status_t status_of(const std::function<void()>& call) {
  try {
    call();
    return dnnl_success;
  } catch (const error& failure) {
    return failure.status;
  }
}

class DropIn : public testing::Test {
 protected:
  engine cpu{engine::kind::cpu, 0};
  stream queue{cpu};
  memory::desc square{{2, 2}, Type::f32, Tag::ab};
  std::vector<float> x{1, -2, 3, -4};
  std::vector<float> y = std::vector<float>(4);

  memory wrap(std::vector<float>& values) const { return {square, cpu, values.data()}; }

  dnnl_status_t matmul_with(const std::function<void(primitive_attr&)>& set) const {
    primitive_attr attr;
    set(attr);
    return status_of([&] { matmul::primitive_desc(cpu, square, square, square, attr); });
  }

  eltwise_forward::primitive_desc relu(const memory::desc& desc,
                                       const primitive_attr& attr = {}) const {
    return {cpu, prop_kind::forward_inference, algorithm::eltwise_relu, desc, desc, 0.0F, 0.0F,
            attr};
  }
};

TEST_F(DropIn, AttributesThatAreNotCarriedOverAreUnimplemented) {
  const std::vector<std::function<void(primitive_attr&)>> settings{
      [&](primitive_attr& a) { a.set_dropout({{2, 2}, Type::u8, Tag::ab}); },
      [](primitive_attr& a) { a.set_rounding_mode(DNNL_ARG_DST, rounding_mode::stochastic); },
      [](primitive_attr& a) { a.set_accumulation_mode(accumulation_mode::f16); },
      [](primitive_attr& a) { a.set_accumulation_mode(accumulation_mode::s32); },
      [](primitive_attr& a) { a.set_scales_mask(DNNL_ARG_SRC_1, 0); },
      [](primitive_attr& a) { a.set_scales(DNNL_ARG_SRC, 0, {}, Type::e8m0); },
      [](primitive_attr& a) {
        a.set_scales(DNNL_ARG_DST, 3, {1, 2}, Type::f32, false, quantization_mode::dynamic_mx);
      },
      [](primitive_attr& a) { a.set_precomputed_reductions(DNNL_ARG_SRC, 3, {1, 2}); },
      [](primitive_attr& a) { a.set_rnn_data_qparams(2, 1); },
      [](primitive_attr& a) {
        post_ops chain;
        chain.append_dw(Type::f32, Type::f32, Type::f32, 3, 1, 1);
        a.set_post_ops(chain);
      },
      [&](primitive_attr& a) {
        post_ops chain;
        chain.append_binary(algorithm::binary_select, square, {{2, 2}, Type::s8, Tag::ab});
        a.set_post_ops(chain);
      }};
  for (std::size_t i = 0; i < settings.size(); ++i) {
    EXPECT_EQ(matmul_with(settings[i]), dnnl_unimplemented) << "setting " << i;
  }
  EXPECT_EQ(matmul_with([](primitive_attr& a) {
              a.set_deterministic(true);
              a.set_fpmath_mode(fpmath_mode::bf16);
              a.set_accumulation_mode(accumulation_mode::relaxed);
            }),
            dnnl_success);

  primitive_attr scaled;
  scaled.set_scales_mask(DNNL_ARG_SRC, 0);
  EXPECT_EQ(status_of([&] { relu(square, scaled); }), dnnl_unimplemented);
  post_ops chain;
  chain.append_sum();
  primitive_attr summed;
  summed.set_post_ops(chain);
  EXPECT_EQ(status_of([&] { sum::primitive_desc(cpu, {1}, {square}, summed); }),
            dnnl_unimplemented);
}

TEST_F(DropIn, WhatTreadleLacksIsUnimplemented) {
  const memory::desc image({1, 2, 3}, Type::f32, Tag::abc);
  const memory::desc blocked({1, 16, 3}, Type::f32, Tag::aBc8b);
  const std::vector<std::function<void()>> requests{
      [] { memory::desc::csr({4, 4}, Type::f32, 2, Type::s32, Type::s32); },
      [&] { relu({{2, 2}, Type::s4, Tag::ab}); },
      [&] { relu({{2, 2}, Type::f64, Tag::ab}); },
      [&] { relu({{DNNL_RUNTIME_DIM_VAL, 2}, Type::f32, Tag::ab}); },
      [&] { blocked.submemory_desc({1, 3, 3}, {0, 0, 0}); },
      [&] {
        convolution_forward::primitive_desc(cpu, prop_kind::forward,
                                            algorithm::convolution_winograd, image,
                                            {{2, 2, 1}, Type::f32, Tag::any}, image, {1}, {0}, {0});
      },
      [&] {
        group_normalization_forward::primitive_desc(cpu, prop_kind::forward, image, image, 1, 0.1F,
                                                    normalization_flags::fuse_norm_relu);
      }};
  for (std::size_t i = 0; i < requests.size(); ++i) {
    EXPECT_EQ(status_of(requests[i]), dnnl_unimplemented) << "request " << i;
  }
  dnnl_graph_graph_t graph = nullptr;
  EXPECT_EQ(dnnl_graph_graph_create(&graph, dnnl_cpu), dnnl_unimplemented);
  EXPECT_EQ(dnnl_threadpool_interop_set_max_concurrency(2), dnnl_unimplemented);
}

TEST_F(DropIn, MisuseIsInvalidAndWritesNothing) {
  const eltwise_forward primitive(relu(square));
  const memory small({{2}, Type::f32, Tag::a}, cpu);
  const memory hollow(square, cpu, DNNL_MEMORY_NONE);
  const memory scalar(memory::desc::host_scalar(Type::f32), 1.0F);
  const std::vector<std::function<void()>> calls{
      [&] { primitive.execute(queue, {{DNNL_ARG_SRC, scalar}, {DNNL_ARG_DST, wrap(y)}}); },
      [&] { primitive.execute(queue, {{DNNL_ARG_DST, wrap(y)}}); },
      [&] { primitive.execute(queue, {{DNNL_ARG_SRC, small}, {DNNL_ARG_DST, wrap(y)}}); },
      [&] { primitive.execute(queue, {{DNNL_ARG_SRC, hollow}, {DNNL_ARG_DST, wrap(y)}}); },
      [] { memory::desc({2, -1}, Type::f32, Tag::ab); },
      [] { memory::desc({2, 2}, Type::f32, Tag::abc); },
      [] { memory::desc({1LL << 32, 1LL << 32}, Type::f32, Tag::ab); },
      [&] { memory({{2}, Type::f32, Tag::any}, cpu); },
      [&] { square.permute_axes({0, 0}); },
      [&] { square.reshape({3}); },
      [&] { square.submemory_desc({2, 2}, {1, 0}); },
      [&] { matmul::primitive_desc(cpu, square, {{3, 2}, Type::f32, Tag::ab}, square); },
      [] { engine(engine::kind::cpu, 1); }};
  for (std::size_t i = 0; i < calls.size(); ++i) {
    EXPECT_EQ(status_of(calls[i]), dnnl_invalid_arguments) << "call " << i;
  }
  EXPECT_EQ(dnnl_primitive_execute(nullptr, queue.get(), 0, nullptr), dnnl_invalid_arguments);
  EXPECT_EQ(dnnl_matmul_primitive_desc_create(nullptr, nullptr, nullptr, nullptr, nullptr, nullptr,
                                              nullptr),
            dnnl_invalid_arguments);
  EXPECT_EQ(dnnl_sgemm('N', 'N', 2, 2, 2, 1, x.data(), 1, x.data(), 2, 0, y.data(), 2),
            dnnl_invalid_arguments);
  EXPECT_EQ(y, std::vector<float>(4));
  EXPECT_EQ(status_of([&] { memory({{1LL << 59}, Type::f32, Tag::a}, cpu); }), dnnl_out_of_memory);
}

TEST_F(DropIn, IterationEndsAtTheReference) {
  auto pd = relu(square);
  const eltwise_forward first(pd);
  const std::string fastest = pd.impl_info_str();
  while (pd.next_impl()) EXPECT_NE(pd.impl_info_str(), fastest);
  EXPECT_STREQ(pd.impl_info_str(), "cpu:reference");
  eltwise_forward(pd).execute(queue, {{DNNL_ARG_SRC, wrap(x)}, {DNNL_ARG_DST, wrap(y)}});
  EXPECT_EQ(y, (std::vector<float>{1, 0, 3, 0}));
}

TEST_F(DropIn, ObjectsOutliveTheHandlesTheyCameFrom) {
  const auto [primitive, data, own] = [&] {
    const engine brief(engine::kind::cpu, 0);
    return std::tuple(reorder(reorder::primitive_desc(brief, square, brief, square)),
                      memory(square, brief, DNNL_MEMORY_NONE), stream(brief));
  }();
  EXPECT_EQ(data.get_engine(), own.get_engine());
  data.set_data_handle(x.data());
  primitive.execute(own, {{DNNL_ARG_SRC, data}, {DNNL_ARG_DST, wrap(y)}});
  EXPECT_EQ(y, x);
}

TEST_F(DropIn, AScaleMayBeAHostScalarOfAnotherType) {
  primitive_attr attr;
  attr.set_host_scale(DNNL_ARG_SRC, Type::bf16);
  const memory half(memory::desc::host_scalar(Type::bf16), std::uint16_t{0x3f00});
  reorder(reorder::primitive_desc(cpu, square, cpu, square, attr))
      .execute(queue, {{DNNL_ARG_SRC, wrap(x)},
                       {DNNL_ARG_DST, wrap(y)},
                       {DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC, half}});
  EXPECT_EQ(y, (std::vector<float>{0.5, -1, 1.5, -2}));
}

TEST_F(DropIn, APostOpMayReadTheDestination) {
  post_ops chain;
  chain.append_binary(algorithm::binary_add, square);
  primitive_attr attr;
  attr.set_post_ops(chain);
  y = {10, 20, 30, 40};
  matmul({cpu, square, square, square, attr})
      .execute(queue, {{DNNL_ARG_SRC, wrap(x)},
                       {DNNL_ARG_WEIGHTS, wrap(x)},
                       {DNNL_ARG_DST, wrap(y)},
                       {DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, wrap(y)}});
  EXPECT_EQ(y, (std::vector<float>{5, 26, 21, 50}));
}

TEST_F(DropIn, AnRnnMayOverwriteAPartOfItsInitialState) {
  const memory::desc data({1, 2, 1}, Type::f32, Tag::tnc);
  const memory::desc wide({1, 1, 2, 2}, Type::f32, Tag::ldnc);
  const memory::desc part = wide.submemory_desc({1, 1, 2, 1}, {0, 0, 0, 0});
  const memory::desc one({1, 1, 1, 1, 1}, Type::f32, Tag::ldigo);
  const memory::desc two({1, 1, 2, 1, 1}, Type::f32, Tag::ldigo);
  std::vector<float> weights{1, -1};
  std::vector<float> input{10, 20};
  const memory state(wide, cpu, x.data());
  vanilla_rnn_forward({cpu,
                       prop_kind::forward_inference,
                       algorithm::eltwise_relu,
                       rnn_direction::unidirectional_left2right,
                       data,
                       wide,
                       one,
                       two,
                       {},
                       data,
                       part})
      .execute(queue, {{DNNL_ARG_SRC_LAYER, {data, cpu, input.data()}},
                       {DNNL_ARG_SRC_ITER, state},
                       {DNNL_ARG_WEIGHTS_LAYER, {one, cpu, weights.data()}},
                       {DNNL_ARG_WEIGHTS_ITER, {two, cpu, weights.data()}},
                       {DNNL_ARG_DST_LAYER, {data, cpu, y.data()}},
                       {DNNL_ARG_DST_ITER, state}});
  EXPECT_EQ(x, (std::vector<float>{13, -2, 27, -4}));
}

TEST_F(DropIn, ConcatsSourcesMayBePartsOfItsDestination) {
  const memory::desc left = square.submemory_desc({2, 1}, {0, 0});
  const memory::desc right = square.submemory_desc({2, 1}, {0, 1});
  const auto join = [&](const std::vector<memory::desc>& parts) {
    std::unordered_map<int, memory> arguments{{DNNL_ARG_DST, wrap(x)}};
    for (int i = 0; i < std::ssize(parts); ++i) {
      arguments[DNNL_ARG_MULTIPLE_SRC + i] = {parts[i], cpu, x.data()};
    }
    concat({cpu, square, 1, parts}).execute(queue, arguments);
    return x;
  };
  EXPECT_EQ(join({left, right}), (std::vector<float>{1, -2, 3, -4}));
  EXPECT_EQ(join({square}), (std::vector<float>{1, -2, 3, -4}));
  EXPECT_EQ(join({right, left}), (std::vector<float>{-2, 1, -4, 3}));
}

// h = 2 x + 2 h, over four steps.
TEST_F(DropIn, AnRnnMayOverwriteItsInputInBothPasses) {
  const memory::desc data({4, 1, 1}, Type::f32, Tag::tnc);
  const memory::desc one({1, 1, 1, 1, 1}, Type::f32, Tag::ldigo);
  const memory::desc none;
  const auto way = rnn_direction::unidirectional_left2right;
  const vanilla_rnn_forward::primitive_desc forward(cpu, prop_kind::forward_training,
                                                    algorithm::eltwise_relu, way, data, none, one,
                                                    one, none, data, none);
  x = y = {1, 2, 3, 4};
  float weight = 2;
  std::unordered_map<int, memory> arguments{{DNNL_ARG_SRC_LAYER, {data, cpu, y.data()}},
                                            {DNNL_ARG_DST_LAYER, {data, cpu, y.data()}},
                                            {DNNL_ARG_WEIGHTS_LAYER, {one, cpu, &weight}},
                                            {DNNL_ARG_WEIGHTS_ITER, {one, cpu, &weight}},
                                            {DNNL_ARG_WORKSPACE, {forward.workspace_desc(), cpu}}};
  vanilla_rnn_forward(forward).execute(queue, arguments);
  EXPECT_EQ(y, (std::vector<float>{2, 8, 22, 52}));

  std::vector<float> gradient(4, 1);
  std::vector<float> sums(2);
  arguments[DNNL_ARG_SRC_LAYER] = {data, cpu, x.data()};
  arguments[DNNL_ARG_DIFF_SRC_LAYER] =
      arguments[DNNL_ARG_DIFF_DST_LAYER] = {data, cpu, gradient.data()};
  arguments[DNNL_ARG_DIFF_WEIGHTS_LAYER] = {one, cpu, sums.data()};
  arguments[DNNL_ARG_DIFF_WEIGHTS_ITER] = {one, cpu, &sums[1]};
  vanilla_rnn_backward({cpu, prop_kind::backward, algorithm::eltwise_relu, way, data, none, one,
                        one, none, data, none, data, none, one, one, none, data, none, forward})
      .execute(queue, arguments);
  // The gates' gradients are 15, 7, 3 and 1.
  EXPECT_EQ(gradient, (std::vector<float>{30, 14, 6, 2}));
  EXPECT_EQ(sums, (std::vector<float>{15 + 14 + 9 + 4, 14 + 24 + 22}));
}

TEST_F(DropIn, ARunTimeSizeMayBeFixedByAnotherOperand) {
  constexpr memory::dim open = DNNL_RUNTIME_DIM_VAL;
  const auto plain = [](const memory::dims& dims) {
    return memory::desc(dims, Type::f32, dims.size() == 2 ? Tag::ab : Tag::abc);
  };
  const auto adding = [&](const memory::dims& dims) {
    post_ops chain;
    chain.append_binary(algorithm::binary_add, plain(dims));
    primitive_attr attr;
    attr.set_post_ops(chain);
    return attr;
  };
  const matmul product({cpu, plain({1, 1}), plain({1, open}), plain({1, open}), adding({1, 4})});
  float two = 2;
  const auto run = [&](memory::dim columns) {
    product.execute(queue, {{DNNL_ARG_SRC, {plain({1, 1}), cpu, &two}},
                            {DNNL_ARG_WEIGHTS, {plain({1, columns}), cpu, x.data()}},
                            {DNNL_ARG_DST, {plain({1, columns}), cpu, y.data()}},
                            {DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, wrap(x)}});
  };
  run(4);
  EXPECT_EQ(y, (std::vector<float>{3, -6, 9, -12}));
  EXPECT_EQ(status_of([&] { run(3); }), dnnl_invalid_arguments);

  const memory::desc all = plain({open, open, open});
  const auto with = [&](const memory::dims& bias, const memory::dims& operand) {
    return status_of(
        [&] { matmul::primitive_desc(cpu, all, all, plain(bias), all, adding(operand)); });
  };
  EXPECT_EQ(with({1, 1, 7}, {3, 5, 1}), dnnl_success);
  EXPECT_EQ(with({1, 1, 7}, {1, 1, 8}), dnnl_invalid_arguments);
  EXPECT_NO_THROW(matmul::primitive_desc(cpu, plain({open, 1, open}), plain({3, 5, 7}), all));
  EXPECT_NO_THROW(reorder::primitive_desc(cpu, plain({open, 1}), cpu, plain({3, open})));
}

TEST_F(DropIn, GroupsMustDivideARunTimeSizeOnlyAtTheCall) {
  constexpr memory::dim open = DNNL_RUNTIME_DIM_VAL;
  const auto row = [](memory::dim terms) { return memory::desc({1, terms}, Type::f32, Tag::ab); };
  const auto column = [](memory::dim terms) { return memory::desc({terms, 1}, Type::s8, Tag::ab); };
  primitive_attr attr;
  attr.set_scales(DNNL_ARG_WEIGHTS, 3, {32, 1});
  attr.set_fpmath_mode(fpmath_mode::strict, true);
  const matmul product({cpu, row(open), column(open), row(1), attr});
  std::vector<float> ones(96, 1);
  std::vector<std::int8_t> twos(96, 2);
  const auto run = [&](memory::dim terms) {
    product.execute(queue, {{DNNL_ARG_SRC, {row(terms), cpu, ones.data()}},
                            {DNNL_ARG_WEIGHTS, {column(terms), cpu, twos.data()}},
                            {DNNL_ARG_DST, wrap(y)},
                            {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, wrap(x)}});
    return y[0];
  };
  EXPECT_EQ(run(64), 64 * (1 - 2));
  EXPECT_EQ(run(96), 64 * (1 - 2 + 3));
  EXPECT_EQ(status_of([&] { run(40); }), dnnl_unimplemented);
}

TEST_F(DropIn, OnePrimitiveTakesManySizesOnManyThreads) {
  const memory::desc rows({DNNL_RUNTIME_DIM_VAL, 2}, Type::f32, Tag::ab);
  const matmul product({cpu, rows, square, rows});
  const auto work = [&] {
    stream own(cpu);
    for (std::int64_t count = 0; count < 40; ++count) {
      std::vector<float> ones(2 * count, 1);
      std::vector<float> sums(2 * count);
      const memory::desc desc({count, 2}, Type::f32, Tag::ab);
      product.execute(own, {{DNNL_ARG_SRC, {desc, cpu, ones.data()}},
                            {DNNL_ARG_WEIGHTS, wrap(x)},
                            {DNNL_ARG_DST, {desc, cpu, sums.data()}}});
      for (std::size_t i = 0; i < sums.size(); ++i) ASSERT_EQ(sums[i], i % 2 == 0 ? 4 : -6);
    }
  };
  const std::jthread other(work);
  work();
}

TEST_F(DropIn, IntegerGemmAccumulatesExactly) {
  const std::uint8_t a = 250;
  const std::int8_t b = 120;
  const std::int32_t offset = 1;
  std::int32_t c = 1'000'000'001;
  EXPECT_EQ(dnnl_gemm_u8s8s32('N', 'N', 'F', 1, 1, 1, 1, &a, 1, 0, &b, 1, 0, 1, &c, 1, &offset),
            dnnl_success);
  EXPECT_EQ(c, 1'000'030'002);
}

// The variables are read once, so each of these runs in a new process.
class DropInSettings : public testing::Test {
 protected:
  DropInSettings() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

[[noreturn]] void exit_with_thread_count(const char* asked) {
  unsetenv("TREADLE_NUM_THREADS");
  setenv("OMP_NUM_THREADS", asked, 1);
  constexpr int size = 512;
  const std::vector<float> a(size * size);
  std::vector<float> c(size * size);
  dnnl_sgemm('N', 'N', size, size, size, 1, a.data(), size, a.data(), size, 0, c.data(), size);
  std::_Exit(static_cast<int>(
      std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"))));
}

TEST_F(DropInSettings, OmpNumThreadsIsHonoured) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer has a thread of its own";
#endif
  EXPECT_EXIT(exit_with_thread_count("1"), testing::ExitedWithCode(1), "");
  EXPECT_EXIT(exit_with_thread_count("5,2"), testing::ExitedWithCode(5), "");
}

[[noreturn]] void exit_with_refusal(const char* verbose) {
  setenv("ONEDNN_VERBOSE", verbose, 1);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const engine cpu(engine::kind::cpu, 0);
  const memory::desc nibbles({2, 2}, Type::u4, Tag::ab);
  std::_Exit(status_of([&] { matmul::primitive_desc(cpu, nibbles, nibbles, nibbles); }));
}

TEST_F(DropInSettings, OnednnVerbosePrintsTheReason) {
  EXPECT_EXIT(exit_with_refusal("dispatch"), testing::ExitedWithCode(dnnl_unimplemented),
              "dnnl_matmul_primitive_desc_create,unimplemented,Treadle has no type u4");
  EXPECT_EXIT(exit_with_refusal("0"), testing::ExitedWithCode(dnnl_unimplemented), "^$");
}

/// Whether the three GEMMs and a matmul give the right products of matrices of ones.
bool products_are_right() {
  constexpr int n = 64;
  std::vector<float> floats(n * n, 1);
  const std::vector<std::uint8_t> u8(n * n, 1);
  const std::vector<std::int8_t> s8(n * n, 1);
  const std::int32_t offset = 0;
  std::vector<float> c(n * n);
  std::vector<std::int32_t> sums(n * n);
  sgemm('N', 'T', n, n, n, 1, floats.data(), n, floats.data(), n, 0, c.data(), n);
  gemm_u8s8s32('N', 'N', 'F', n, n, n, 1, u8.data(), n, 0, s8.data(), n, 0, 0, sums.data(), n,
               &offset);
  gemm_s8s8s32('N', 'N', 'F', n, n, n, 1, s8.data(), n, 0, s8.data(), n, 0, 1, sums.data(), n,
               &offset);

  const engine cpu(engine::kind::cpu, 0);
  const memory::desc desc({n, n}, Type::f32, Tag::ab);
  std::vector<float> d(n * n);
  // dnnl.hpp's default attributes are a static of their own.
  matmul({cpu, desc, desc, desc, primitive_attr()})
      .execute(stream(cpu), {{DNNL_ARG_SRC, {desc, cpu, floats.data()}},
                             {DNNL_ARG_WEIGHTS, {desc, cpu, c.data()}},
                             {DNNL_ARG_DST, {desc, cpu, d.data()}}});
  return d == std::vector<float>(n * n, n * n) && sums == std::vector<std::int32_t>(n * n, 2 * n);
}

[[noreturn]] void exit_with_late_products() {
  setenv("TREADLE_NUM_THREADS", "1", 1);
  struct Late {
    // NOLINTNEXTLINE(bugprone-exception-escape): it would fail the test.
    ~Late() { std::_Exit(products_are_right() ? 0 : 1); }
  };
  static const Late late;
  if (!products_are_right()) std::_Exit(2);
  std::exit(3);
}

TEST_F(DropInSettings, AStaticsDestructorMayMultiply) {
  EXPECT_EXIT(exit_with_late_products(), testing::ExitedWithCode(0), "");
}

}  // namespace
