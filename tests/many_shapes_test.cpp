// Different shapes, each planned and run once, don't grow the process.

#include "many_shapes.hpp"

#include "treadle/treadle.hpp"

namespace treadle::test {
namespace {

void plan_and_run(std::size_t count) {
  const Engine engine = Engine::cpu({.threads = 1});
  const Stream stream(engine);
  const std::vector<float> ones(2 * small_shape_elements, 1);
  std::vector<float> result(ones.size());
  const float* x = ones.data();
  float* y = result.data();
  const auto by_rows = plan(
      engine,
      Matmul{.src = {{8, 2}, DType::f32}, .weights = {{2, 2}, DType::f32}, .runtime_rows = true});
  expect_flat_memory(count, [&](std::size_t i, const SmallShape& shape) {
    const TensorDesc src(Dims(shape), DType::f32);
    const auto run = [&](const auto& op) { plan(engine, op)(stream, {.src = x, .dst = y}); };
    const auto multiply = [&](const auto& op) {
      plan(engine, op)(stream, {.src = x, .weights = x, .dst = y});
    };
    switch (i % 10) {
      case 0: return run(Eltwise{.src = src, .function = swish()});
      case 1: return run(Reorder{.src = src, .dst = {src.dims(), DType::bf16, "axb"}});
      case 2: return run(GroupNorm{.src = src});
      case 3: return run(Softmax{.src = src, .axis = 2});
      case 4: return run(Reduction{.src = src, .axes = per_axis(1) | per_axis(3)});
      case 5: return run(Pooling{.src = src, .kernel = {1, 1, 2}, .padding_end = {0, 0, 1}});
      case 6: return plan(engine, Concat{.srcs = {src, src}})(stream, {.srcs = {x, x}, .dst = y});
      case 7: return multiply(Matmul{.src = src, .weights = {{1, 1, 1, shape[4], 2}, DType::f32}});
      case 8:
        return multiply(Convolution{.src = src, .weights = {{2, shape[1], 1, 1, 1}, DType::f32}});
      default: return by_rows(stream, {.src = x, .weights = x, .dst = y, .rows = src.elements()});
    }
  });
}

TEST(ManyShapes, LeaveTheHeapFlat) { plan_and_run(20'000); }

TEST(ManyShapes, DISABLED_AMillionLeaveTheHeapFlat) { plan_and_run(1'000'000); }

}  // namespace
}  // namespace treadle::test
