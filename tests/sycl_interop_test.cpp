// Treadle on the caller's own SYCL context, queues and events.

#include "treadle/sycl.hpp"

#include <cmath>

#include "engines.hpp"

namespace treadle::test {
namespace {

class SyclInterop : public testing::Test {
 protected:
  void SetUp() override {
    if (sycl::device::get_devices().empty()) GTEST_SKIP() << "no SYCL device";
  }
};

// The test runs set this variable of the OpenCL CPU runtime, to try each width.
TEST_F(SyclInterop, SubGroupsHaveTheWidthAskedFor) {
  const char* wanted = std::getenv("CL_CONFIG_CPU_VECTORIZER_MODE");
  sycl::queue queue;
  if (wanted == nullptr || !queue.get_device().is_cpu()) GTEST_SKIP() << "no width is asked for";
  auto* width = sycl::malloc_shared<std::size_t>(1, queue);
  queue
      .parallel_for(sycl::nd_range<1>(256, 256),
                    [=](sycl::nd_item<1> item) {
                      if (item.get_local_id(0) == 0)
                        *width = item.get_sub_group().get_max_local_range()[0];
                    })
      .wait();
  EXPECT_EQ(std::to_string(*width), wanted);
  sycl::free(width, queue);
}

TEST_F(SyclInterop, EventsOrderAChainOnAnyQueue) {
  const sycl::device device;
  const sycl::context context(device);
  const Engine engine = make_engine(device, context);
  const TensorDesc desc({2, 8, 4096}, DType::f32, Layout::channels_last);
  const auto norm =
      plan(engine, GroupNorm{.src = desc, .groups = 2, .epsilon = 0}, {.only = {"split"}});
  const auto add = plan(engine, Binary{.src0 = desc, .src1 = desc});
  const auto nothing = plan(engine, Eltwise{.src = TensorDesc({0}, DType::f32)});
  const std::size_t count = desc.elements();

  for (sycl::queue queue : {sycl::queue(context, device),
                            sycl::queue(context, device, sycl::property::queue::in_order())}) {
    const Stream stream = make_stream(engine, queue);
    EXPECT_EQ(sycl_queue(stream), queue);
    float* a = sycl::malloc_device<float>(2 * count, queue);
    float* b = a + count;
    const sycl::event filled = queue.parallel_for(count, [=](std::size_t i) {
      a[i] = i % 2 == 0 ? 5 : 7;
      b[i] = i % 2 == 0 ? -40 : 60;
    });
    // The two share the stream's scratch, and are not ordered by their events.
    const sycl::event first = submit(norm, stream, {.src = a, .dst = a}, {filled});
    const sycl::event second = submit(norm, stream, {.src = b, .dst = b}, {filled});
    const sycl::event both = submit(nothing, stream, {}, {first, second});
    submit(add, stream, {.src0 = a, .src1 = b, .dst = a}, {both});
    add(stream, {.src0 = a, .src1 = b, .dst = b});  // A plain call follows all before it.
    std::vector<float> result(count);
    stream.copy(result.data(), b, count * sizeof(float));
    for (std::size_t i = 0; i < count; ++i) ASSERT_NEAR(result[i], i % 2 == 0 ? -3 : 3, 1e-5) << i;
    sycl::free(a, queue);
  }
}

TEST_F(SyclInterop, AnotherContextIsRefused) {
  const sycl::device device;
  const Engine engine = make_engine(device, sycl::context(device));
  EXPECT_NE(refusal([&] { make_stream(engine, sycl::queue(sycl::context(device), device)); }), "");
  const auto nothing = plan(engine, Eltwise{.src = TensorDesc({0}, DType::f32)});
  EXPECT_NE(refusal([&] { nothing(Stream(make_engine(device, sycl::context(device))), {}); }), "");
  EXPECT_NE(refusal([&] { make_stream(Engine::cpu(), sycl::queue(device)); }), "");
}

}  // namespace
}  // namespace treadle::test
