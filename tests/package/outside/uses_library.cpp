#include <array>
#include <treadle/treadle.hpp>

using namespace treadle;

int main() try {
  const Engine engine = Engine::cpu();
  const TensorDesc row({1, 3}, DType::f32);
  std::array x{-1.0F, 0.0F, 2.0F};
  plan(engine, Eltwise{.src = row, .function = relu()})(Stream(engine),
                                                        {.src = x.data(), .dst = x.data()});
  if (x != std::array{0.0F, 0.0F, 2.0F}) return 1;
  plan(engine, GroupNorm{.src = row, .groups = 2});
  return 1;
} catch (const Error& error) {
  // The library's exceptions can be caught by their type.
  return error.code() == ErrorCode::invalid_argument &&
                 std::string_view(error.what()).starts_with("group_norm")
             ? 0
             : 1;
}
