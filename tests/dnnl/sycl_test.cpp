// dnnl_sycl.hpp on the caller's own context, queue and USM.

#include <gtest/gtest.h>

#include <chrono>
#include <dnnl_sycl.hpp>
#include <thread>

namespace {

using namespace dnnl;
namespace interop = dnnl::sycl_interop;

class DropInSycl : public testing::Test {
 protected:
  void SetUp() override {
    if (sycl::device::get_devices().empty()) GTEST_SKIP() << "no SYCL device";
  }

  const memory::desc desc{{4}, memory::data_type::f32, memory::format_tag::a};
};

TEST_F(DropInSycl, APrimitiveRunsBetweenEventsOfAnOutOfOrderQueue) {
  const sycl::device device;
  const sycl::context context(device);
  sycl::queue queue(context, device);
  const engine gpu = interop::make_engine(device, context);
  const stream own = interop::make_stream(gpu, queue);
  EXPECT_EQ(interop::get_device(gpu), device);
  EXPECT_EQ(interop::get_context(gpu), context);
  EXPECT_EQ(interop::get_queue(own), queue);

  auto* values = sycl::malloc_shared<float>(4, queue);
  const memory data = interop::make_memory(desc, gpu, interop::memory_kind::usm, values);
  EXPECT_EQ(interop::get_memory_kind(data), interop::memory_kind::usm);
  const eltwise_forward relu(
      {gpu, prop_kind::forward_inference, algorithm::eltwise_relu, desc, desc, 0.0F});
  const std::unordered_map<int, memory> arguments{{DNNL_ARG_SRC, data}, {DNNL_ARG_DST, data}};
  // The first run compiles the kernel, which would give the filling all the time it needs.
  interop::execute(relu, own, arguments).wait();
  const sycl::event filled = queue.submit([&](sycl::handler& handler) {
    handler.host_task([values] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      std::ranges::copy(std::array{1.0F, -2.0F, 3.0F, -4.0F}, values);
    });
  });
  interop::execute(relu, own, arguments, {filled}).wait();
  EXPECT_EQ(std::vector(values, values + 4), (std::vector<float>{1, 0, 3, 0}));
  queue.wait();
  sycl::free(values, queue);
}

TEST_F(DropInSycl, TensorsAndScalesCrossBetweenEngines) {
  const engine cpu(engine::kind::cpu, 0);
  const engine gpu(engine::kind::gpu, 0);
  stream own(gpu);
  std::vector<float> values{1, 2, 3, 4};
  const memory host(desc, cpu, values.data());
  const memory device = interop::make_memory(desc, gpu, interop::memory_kind::usm);
  primitive_attr attr;
  attr.set_scales_mask(DNNL_ARG_SRC, 0);
  const memory three(memory::desc::host_scalar(memory::data_type::f32), 3.0F);
  reorder(reorder::primitive_desc(cpu, desc, gpu, desc, attr))
      .execute(own, {{DNNL_ARG_SRC, host},
                     {DNNL_ARG_DST, device},
                     {DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC, three}});
  // The scale is now the first element on the device, and the arithmetic is the CPU's.
  reorder(reorder::primitive_desc(gpu, desc, cpu, desc, attr))
      .execute(own, {{DNNL_ARG_SRC, device},
                     {DNNL_ARG_DST, host},
                     {DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC, device}});
  own.wait();
  EXPECT_EQ(values, (std::vector<float>{9, 18, 27, 36}));

  interop::get_queue(own).memcpy(values.data(), device.get_data_handle(), desc.get_size()).wait();
  EXPECT_EQ(values, (std::vector<float>{3, 6, 9, 12}));
  EXPECT_THROW(reorder(device, device).execute(own, {{DNNL_ARG_SRC, host}, {DNNL_ARG_DST, device}}),
               error);
  EXPECT_THROW(interop::make_memory(desc, gpu, interop::memory_kind::buffer), error);
}

}  // namespace
