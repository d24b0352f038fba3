// The reference and the judge, on which every other verdict rests.

#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "benchdnn/reader.hpp"
#include "engines.hpp"
#include "judge.hpp"
#include "ops/traits.hpp"
#include "reference/reference.hpp"

namespace treadle::test {
namespace {

using detail::Traits;
namespace reference = detail::reference;

const detail::cpu::Threads one_thread({.threads = 1});

/// Whether the judge accepts `result` as the argument in `slot`.
template <class Op, class T>
bool accepts(const Op& given, std::vector<void*> before, int slot, std::vector<T> result) {
  const Op op = Traits<Op>::complete(given);
  const detail::Arguments arguments = Traits<Op>::arguments(op);
  before.resize(arguments.size());
  std::vector<T> poison(result.size());
  before[slot] = poison.data();
  std::vector<void*> after = before;
  after[slot] = result.data();
  return cli::judge(op, arguments, before, after, one_thread).passed();
}

TEST(Checker, RejectsADroppedTailElement) {
  std::vector<float> x{-1, 2, 3};
  const Eltwise op{.src = TensorDesc({3}, DType::f32), .function = relu()};
  EXPECT_TRUE(accepts(op, {x.data()}, 1, std::vector<float>{0, 2, 3}));
  EXPECT_FALSE(accepts(op, {x.data()}, 1, std::vector<float>{0, 2, std::nanf("")}));
  EXPECT_FALSE(accepts(op, {x.data()}, 1, std::vector<float>{0, 2, 0}));
}

TEST(Checker, RejectsA16BitAccumulator) {
  bfloat16 term = 1;
  bfloat16 narrow_sum = 0;
  for (int i = 0; i < 400; ++i) narrow_sum += term;
  const Sum op{.srcs = std::vector(400, TensorDesc({1}, DType::bf16))};
  EXPECT_TRUE(accepts(op, std::vector<void*>(401, &term), 0, std::vector<bfloat16>{400}));
  EXPECT_FALSE(accepts(op, std::vector<void*>(401, &term), 0, std::vector{narrow_sum}));
}

TEST(Checker, CarriesAnErrorThroughAPoleOnlyWhereItReachesIt) {
  const Activation reciprocal{EltwiseAlg::pow, 1, -1};
  EXPECT_TRUE(std::isinf(reference::eltwise(reciprocal, {1e-15, 1e-7}).error));
  EXPECT_LT(reference::eltwise(reciprocal, {1, 1e-7}).error, 1e-6);
  EXPECT_EQ(reference::eltwise(reciprocal, {0.0}).error, 0);
}

TEST(Checker, LeavesOnlyTheSignOpenWhereBothZerosAreLargest) {
  const float infinity = std::numeric_limits<float>::infinity();
  const auto accepts_largest = [](std::vector<float> x, PostOps post_ops, float result) {
    const Reduction op{.src = TensorDesc({2}, DType::f32),
                       .dst = TensorDesc({1}, DType::f32),
                       .alg = ReductionAlg::max,
                       .post_ops = std::move(post_ops)};
    return accepts(op, {x.data()}, 1, std::vector{result});
  };
  const Activation reciprocal{EltwiseAlg::pow, 1, -1};
  EXPECT_TRUE(accepts_largest({-0.0F, 0.0F}, {reciprocal}, infinity));
  EXPECT_TRUE(accepts_largest({-0.0F, 0.0F}, {reciprocal}, -infinity));
  EXPECT_FALSE(accepts_largest({0.0F, 0.0F}, {reciprocal}, -infinity));
  EXPECT_FALSE(accepts_largest({-0.0F, 0.0F}, {}, std::numeric_limits<float>::denorm_min()));
}

TEST(Checker, RejectsTruncation) {
  float x = 1.999F;
  const TensorDesc one({1}, DType::f32);
  const Reorder to_bf16{.src = one, .dst = one.dense(DType::bf16)};
  EXPECT_TRUE(accepts(to_bf16, {&x}, 1, std::vector<bfloat16>{2}));
  EXPECT_FALSE(accepts(to_bf16, {&x}, 1, std::vector{convert<bfloat16, Rounding::toward_zero>(x)}));
  const Eltwise to_s8{.src = one, .dst = one.dense(DType::s8), .function = soft_relu(9)};
  EXPECT_TRUE(accepts(to_s8, {&x}, 1, std::vector<std::int8_t>{2}));
  EXPECT_FALSE(accepts(to_s8, {&x}, 1, std::vector<std::int8_t>{1}));
}

TEST(Checker, RejectsAFunctionThatIsSixUlpOff) {
  float x = 1;
  const Eltwise op{.src = TensorDesc({1}, DType::f32), .function = {EltwiseAlg::exp}};
  EXPECT_TRUE(accepts(op, {&x}, 1, std::vector{std::exp(x) + 4 * 0x1p-22F}));
  EXPECT_FALSE(accepts(op, {&x}, 1, std::vector{std::exp(x) + 6 * 0x1p-22F}));
}

TEST(Checker, RejectsPaddingThatIsNotZero) {
  std::vector<float> x{1, 2, 3};
  const Reorder op{.src = TensorDesc({3}, DType::f32), .dst = TensorDesc({3}, DType::f32, "A4a")};
  EXPECT_TRUE(accepts(op, {x.data()}, 1, std::vector<float>{1, 2, 3, 0}));
  EXPECT_FALSE(accepts(op, {x.data()}, 1, std::vector<float>{1, 2, 3, 1}));
}

TEST(Reference, EltwiseGradientsAgreeWithFiniteDifferences) {
  for (int alg = 0; alg <= static_cast<int>(EltwiseAlg::tanh); ++alg) {
    const Activation f{static_cast<EltwiseAlg>(alg), 0.25, 0.5};
    if (f.alg == EltwiseAlg::round) continue;
    for (const double x : {-3.3, -0.7, 0.3, 1.1, 4.2}) {
      const auto value = [&](double at) { return reference::eltwise(f, {at}).value; };
      if (std::isnan(value(x))) continue;
      const double slope = (value(x + 1e-6) - value(x - 1e-6)) / 2e-6;
      EXPECT_NEAR(reference::derivative(f, x).value, slope, 1e-7) << name(f.alg) << " at " << x;
      using enum EltwiseAlg;
      if (std::ranges::count(std::array{clip_v2, elu, exp, logistic, relu, sqrt, tanh}, f.alg) >
          0) {
        EXPECT_NEAR(reference::derivative_from_dst(f, value(x)).value, slope, 1e-7) << name(f.alg);
      }
    }
  }
}

/// The exact values of each output slot. Outputs that are wanted point anywhere.
template <class Op>
std::map<int, std::vector<double>> exactly(const Op& given, std::vector<void*> slots) {
  const Op op = Traits<Op>::complete(given);
  const detail::Arguments arguments = Traits<Op>::arguments(op);
  slots.resize(arguments.size());
  std::map<int, std::vector<double>> outputs;
  reference::compute(
      op, {arguments, slots, one_thread, [&](int slot, const Dims&, std::int64_t, auto estimate) {
             outputs[slot].push_back(estimate.value);
           }});
  return outputs;
}

using Floats = std::vector<float>;

Floats wavy(int count, float frequency) {
  Floats values(count);
  for (int i = 0; i < count; ++i) {
    values[i] = (std::round(64 * std::sin(frequency * static_cast<float>(i * i + 1))) + 0.5F) / 32;
  }
  return values;
}

Floats floats(const std::vector<double>& values) { return {values.begin(), values.end()}; }

/// `gradient` is that of the sum of dy * forward(), with respect to `input`.
template <class Forward>
void expect_gradient(const std::vector<double>& gradient, Floats& input, const Floats& dy,
                     const Forward& forward) {
  constexpr float step = 0x1p-12F;
  ASSERT_EQ(gradient.size(), input.size());
  for (std::size_t i = 0; i < input.size(); ++i) {
    const auto loss = [&](float change) {
      input[i] += change;
      const std::vector<double> y = forward();
      input[i] -= change;
      return std::inner_product(y.begin(), y.end(), dy.begin(), 0.0);
    };
    EXPECT_NEAR(gradient[i], (loss(step) - loss(-step)) / (2 * step), 1e-5) << i;
  }
}

const TensorDesc small({2, 4, 3}, DType::f32);
/// Any pointer says that an output is wanted.
char wanted_output;
void* const wanted = &wanted_output;

template <class Op, class Backward>
void expect_norm_gradients(const Op& op, const Backward& backward, int parameters,
                           bool has_mean = true) {
  SCOPED_TRACE(Traits<Op>::name);
  Floats x = wavy(24, 1);
  Floats dy = wavy(24, 3);
  Floats scale = wavy(parameters, 5);
  Floats shift = wavy(parameters, 7);
  const auto outputs = [&] {
    return exactly(
        op, {x.data(), scale.data(), shift.data(), wanted, has_mean ? wanted : nullptr, wanted});
  };
  const auto forward = [&] { return outputs()[Traits<Op>::dst]; };
  Floats mean = floats(outputs()[Traits<Op>::mean]);
  Floats variance = floats(outputs()[Traits<Op>::variance]);
  Floats y = floats(forward());
  auto gradients = exactly(backward, {dy.data(), x.data(), scale.data(), mean.data(),
                                      variance.data(), wanted, wanted, wanted, y.data()});
  expect_gradient(gradients[Traits<Backward>::diff_src], x, dy, forward);
  expect_gradient(gradients[Traits<Backward>::diff_scale], scale, dy, forward);
  expect_gradient(gradients[Traits<Backward>::diff_shift], shift, dy, forward);
}

TEST(Reference, NormGradientsAgreeWithFiniteDifferences) {
  expect_norm_gradients(GroupNorm{.src = small, .groups = 2},
                        GroupNormBackward{.src = small, .groups = 2}, 4);
  expect_norm_gradients(BatchNorm{.src = small}, BatchNormBackward{.src = small}, 4);
  expect_norm_gradients(BatchNorm{.src = small, .post_ops = {relu()}},
                        BatchNormBackward{.src = small, .dst = small}, 4);
  for (const bool rms : {false, true}) {
    expect_norm_gradients(LayerNorm{.src = small, .rms = rms, .normalized_axes = 2},
                          LayerNormBackward{.src = small, .rms = rms, .normalized_axes = 2}, 12,
                          !rms);
  }
}

TEST(Reference, SoftmaxGradientsAgreeWithFiniteDifferences) {
  for (const bool log : {false, true}) {
    Floats x = wavy(24, 1);
    Floats dy = wavy(24, 3);
    const auto forward = [&] {
      return exactly(Softmax{.src = small, .axis = 1, .log = log},
                     {x.data(), wanted})[Traits<Softmax>::dst];
    };
    Floats y = floats(forward());
    auto gradients = exactly(SoftmaxBackward{.dst = small, .axis = 1, .log = log},
                             {dy.data(), y.data(), wanted});
    expect_gradient(gradients[Traits<SoftmaxBackward>::diff_src], x, dy, forward);
  }
}

TEST(Reference, PReluGradientsAgreeWithFiniteDifferences) {
  const TensorDesc by_channel({1, 4, 1}, DType::f32);
  Floats x = wavy(24, 1);
  Floats dy = wavy(24, 3);
  Floats slope = wavy(4, 5);
  const auto forward = [&] {
    return exactly(PRelu{small, by_channel}, {x.data(), slope.data(), wanted})[Traits<PRelu>::dst];
  };
  auto gradients = exactly(PReluBackward{small, by_channel},
                           {dy.data(), x.data(), slope.data(), wanted, wanted});
  expect_gradient(gradients[Traits<PReluBackward>::diff_src], x, dy, forward);
  expect_gradient(gradients[Traits<PReluBackward>::diff_slope], slope, dy, forward);
}

/// The line that the verbose log prints for a problem.
std::string log_line(const cli::Case& problem) {
  const auto print = [&]<class Op>(const Op& given) {
    const Op op = Traits<Op>::complete(given);
    const detail::Arguments arguments = Traits<Op>::arguments(op);
    std::vector<char> memory(arguments.size());
    std::vector<void*> slots;
    for (const detail::Argument& argument : arguments) {
      const bool absent = argument.use == detail::Use::none ||
                          (argument.is_optional() && !problem.optional.contains(argument.name));
      slots.push_back(absent                                  ? nullptr
                      : problem.in_place && argument.in_place ? memory.data() + memory.size()
                                                              : &memory[slots.size()]);
    }
    return Traits<Op>::line(op, slots);
  };
  return std::visit(print, problem.op);
}

TEST(Verbose, LinesReadBackAsTheSameProblem) {
  const auto arguments_of = [](const cli::Case& problem) {
    return std::visit(
        []<class Op>(const Op& op) { return Traits<Op>::arguments(Traits<Op>::complete(op)); },
        problem.op);
  };
  for (const auto& file : std::filesystem::directory_iterator(TREADLE_PROBLEMS)) {
    for (const cli::Case& problem : cli::read_suite(file)) {
      const std::string line = log_line(problem);
      const std::vector<cli::Case> replayed = cli::read_line(line);
      ASSERT_EQ(replayed.size(), 1U) << line;
      ASSERT_EQ(replayed[0].skip + replayed[0].unsupported, "") << line;
      ASSERT_EQ(log_line(replayed[0]), line);
      ASSERT_TRUE(std::ranges::equal(arguments_of(problem), arguments_of(replayed[0]), {},
                                     &detail::Argument::desc, &detail::Argument::desc))
          << line;
    }
  }
}

}  // namespace
}  // namespace treadle::test
