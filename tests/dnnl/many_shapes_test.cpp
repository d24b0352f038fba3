// Different shapes, through primitives, run-time dimensions and BLAS, don't grow the process.

#include "../many_shapes.hpp"

#include <dnnl.hpp>

namespace treadle::test {
namespace {

using dnnl::memory;

void create_and_execute(std::size_t count) {
  constexpr auto ab = memory::format_tag::ab;
  constexpr auto f32 = memory::data_type::f32;
  constexpr auto inference = dnnl::prop_kind::forward_inference;
  constexpr memory::dim open = DNNL_RUNTIME_DIM_VAL;
  const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  const dnnl::stream stream(cpu);
  std::vector<float> x(2 * small_shape_elements, 1);
  std::vector<float> y(x.size());
  const dnnl::matmul any_size(
      {cpu, {{open, open}, f32, ab}, {{open, 2}, f32, ab}, {{open, 2}, f32, ab}});
  expect_flat_memory(count, [&](std::size_t i, const SmallShape& shape) {
    const memory::desc desc({shape.begin(), shape.end()}, f32, memory::format_tag::abcde);
    const memory::dim rows = shape[0] * shape[1] * shape[2];
    const memory::dim terms = shape[3] * shape[4];
    const auto execute = [&](const dnnl::primitive& primitive) {
      primitive.execute(stream,
                        {{DNNL_ARG_SRC, {desc, cpu, x.data()}}, {DNNL_ARG_DST, {desc, cpu}}});
    };
    switch (i % 4) {
      case 0:
        return execute(
            dnnl::eltwise_forward({cpu, inference, dnnl::algorithm::eltwise_abs, desc, desc}));
      case 1:
        return execute(dnnl::softmax_forward(
            {cpu, inference, dnnl::algorithm::softmax_accurate, desc, desc, 2}));
      case 2:
        return any_size.execute(stream, {{DNNL_ARG_SRC, {{{rows, terms}, f32, ab}, cpu, x.data()}},
                                         {DNNL_ARG_WEIGHTS, {{{terms, 2}, f32, ab}, cpu, x.data()}},
                                         {DNNL_ARG_DST, {{{rows, 2}, f32, ab}, cpu, y.data()}}});
      default:
        ASSERT_EQ(
            dnnl_sgemm('N', 'N', rows, 2, terms, 1, x.data(), terms, x.data(), 2, 0, y.data(), 2),
            dnnl_success);
    }
  });
}

TEST(ManyShapes, LeaveTheHeapFlat) { create_and_execute(20'000); }

TEST(ManyShapes, DISABLED_AMillionLeaveTheHeapFlat) { create_and_execute(1'000'000); }

}  // namespace
}  // namespace treadle::test
