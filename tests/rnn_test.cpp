// Recurrent networks on every engine, against values worked out by hand.

#include <cmath>
#include <limits>

#include "problems.hpp"

namespace treadle::test {
namespace {

using Floats = std::vector<float>;

constexpr float poison = std::numeric_limits<float>::quiet_NaN();

TensorDesc f32(const Dims& dims) { return {dims, DType::f32}; }

class Recurrent : public Problems {
 protected:
  Buffer floats(const Floats& values) const { return upload(values); }

  /// h = x₀ + x₁ / 4 + 4 h, for two sequences, where the type's values around `base` are 1 apart.
  /// The first states are base + 3/4 and base + 1/4, and the second step takes 4 base - 1 away.
  /// That leaves 5 and 1. Truncation would give 1 and 1, rounding up 5 and 5, and none 4 and 2.
  template <class Data, class Weight>
  void expect_nearest_states(DType type, DType weights_type, float base) const {
    const bool has_bytes = weights_type == DType::s8;
    const float zero = has_bytes ? 100 : 0;
    const float unit = has_bytes ? 4 : 1;
    std::vector<Data> data;
    for (const float value : Floats{base, 3, base, 1, -4 * base, 4, -4 * base, 4}) {
      data.push_back(static_cast<Data>(value + zero));
    }
    const Buffer x = upload(data);
    const Buffer w = upload(std::vector{static_cast<Weight>(unit), static_cast<Weight>(unit / 4)});
    const Buffer u = upload(std::vector<Weight>(1, static_cast<Weight>(4 * unit)));
    const Buffer scale = floats({1 / unit});
    Rnn op{.activation = RnnActivation::relu,
           .src_layer = TensorDesc({2, 2, 2}, type),
           .weights_layer = TensorDesc({1, 1, 2, 1, 1}, weights_type),
           .weights_iter = TensorDesc({1, 1, 1, 1, 1}, weights_type),
           .data_zero_point = zero};
    if (has_bytes) op.weights_quantization.scale = per_tensor;
    for_each_plan(op, [&](const auto& rnn) {
      const Buffer y = poisoned<Data>(4);
      rnn(stream(), {.src_layer = x.data(),
                     .weights_layer = w.data(),
                     .weights_iter = u.data(),
                     .dst_layer = y.data(),
                     .weights_quantization = {.scale = has_bytes ? scale.data<float>() : nullptr}});
      Floats states;
      for (const Data value : download<Data>(y)) states.push_back(static_cast<float>(value) - zero);
      // The reference keeps its states in double.
      const bool rounds = rnn.implementation() != "cpu:reference";
      EXPECT_EQ(states, rounds ? Floats({base + 1, base, 5, 1}) : Floats({base + 1, base, 4, 2}))
          << name(type);
    });
  }
};

TEST_P(Recurrent, AgreesWithTheReference) {
  const std::set<std::string> ran =
      check(std::filesystem::path(TREADLE_PROBLEMS) / "rnn.txt", {{.misalignment = 1}});
  EXPECT_TRUE(ran.contains("steps"));
  EXPECT_TRUE(ran.contains(engine().kind() == EngineKind::cpu ? "reference" : "fused"));
}

TEST_P(Recurrent, CellsHaveTheirGatesInOrder) {
  // With x = 1 and h = 2, the gates are 1/2, 3/4, tanh(ln 2) = 3/5 and 1/4 but for the GRUs' o.
  const float ln2 = std::log(2.0F);
  const float ln3 = std::log(3.0F);
  const Buffer x = floats({1});
  const Buffer w = floats({-2, ln3, ln2 - 8, -ln3 - 1});
  const Buffer u = floats({1, 0, 4, 0});
  const Buffer bias = floats({0, 0, 0, 1});
  const double c = 0.75 * 4 + 0.5 * 0.6;
  for (const auto& [cell, expected] :
       {std::pair(RnnCell::lstm, 0.25 * std::tanh(c)),
        std::pair(RnnCell::gru, 1 + 0.5 * std::tanh(ln2 - 8 + 4 * (0.75 * 2))),
        std::pair(RnnCell::lbr_gru, 1 + 0.5 * std::tanh(ln2 - 8 + 0.75 * (4 * 2 + 1)))}) {
    const bool is_lstm = cell == RnnCell::lstm;
    const Rnn op{.cell = cell,
                 .src_layer = f32({1, 1, 1}),
                 .src_iter = f32({1, 1, 1, 1}),
                 .src_iter_c = is_lstm ? f32({1, 1, 1, 1}) : TensorDesc(),
                 .weights_layer = f32({1, 1, 1, is_lstm ? 4 : 3, 1}),
                 .weights_iter = f32({1, 1, 1, is_lstm ? 4 : 3, 1}),
                 .bias = f32({1, 1, cell == RnnCell::gru ? 3 : 4, 1})};
    for_each_plan(op, [&, wanted = expected](const auto& rnn) {
      const Buffer h = floats({2});
      const Buffer state = floats({4});
      const Buffer y = poisoned<float>(1);
      rnn(stream(), {.src_layer = x.data(),
                     .src_iter = h.data(),
                     .src_iter_c = is_lstm ? state.data() : nullptr,
                     .weights_layer = w.data(),
                     .weights_iter = u.data(),
                     .bias = bias.data(),
                     .dst_layer = y.data(),
                     .dst_iter = h.data(),
                     .dst_iter_c = is_lstm ? state.data() : nullptr});
      EXPECT_NEAR(download<float>(y)[0], wanted, 1e-6);
      EXPECT_EQ(download<float>(h), download<float>(y));
      EXPECT_NEAR(download<float>(state)[0], is_lstm ? c : 4, 2e-6);
    });
  }
}

// h = x + 2 h, over the sequences 1 2 3, 4 5, and an empty one, whose padding holds NaN.
TEST_P(Recurrent, EachSequenceHasItsOwnEndInBothPasses) {
  const Buffer x = floats({1, 4, poison, 2, 5, poison, 3, poison, poison});
  const Buffer lengths = upload(std::vector<std::int32_t>{7, 2, -1});
  const Buffer w = floats({1, 1});
  const Buffer u = floats({2, 2});
  const Buffer dy = floats({1, 1, 1, 1, poison, poison, 1, 1, 1, 1, poison, poison,  //
                            1, 1, poison, poison, poison, poison});
  const Rnn op{.activation = RnnActivation::relu,
               .direction = RnnDirection::concat,
               .src_layer = f32({3, 3, 1}),
               .weights_layer = f32({1, 2, 1, 1, 1}),
               .weights_iter = f32({1, 2, 1, 1, 1}),
               .variable_lengths = true,
               .training = true};
  for_each_plan(op, [&](const auto& forward) {
    const Buffer y = poisoned<float>(18);
    const Buffer last = poisoned<float>(6);
    const Buffer workspace = poisoned<char>(forward.op().workspace.bytes());
    forward(stream(), {.src_layer = x.data(),
                       .weights_layer = w.data(),
                       .weights_iter = u.data(),
                       .lengths = lengths.data<std::int32_t>(),
                       .dst_layer = y.data(),
                       .dst_iter = last.data(),
                       .workspace = workspace.data()});
    EXPECT_EQ(download<float>(y),
              Floats({1, 17, 4, 14, 0, 0, 4, 8, 13, 5, 0, 0, 11, 3, 0, 0, 0, 0}));
    EXPECT_EQ(download<float>(last), Floats({11, 13, 0, 17, 14, 0}));

    const RnnBackward gradient{.activation = op.activation,
                               .direction = op.direction,
                               .src_layer = op.src_layer,
                               .weights_layer = op.weights_layer,
                               .weights_iter = op.weights_iter,
                               .variable_lengths = true,
                               .accumulate = true};
    for_each_plan(gradient, [&](const auto& backward) {
      const Buffer dx = poisoned<float>(9);
      const Buffer dh = poisoned<float>(6);
      const Buffer dw = floats({100, 200});
      const Buffer du = floats({0, 0});
      backward(stream(), {.src_layer = x.data(),
                          .weights_layer = w.data(),
                          .weights_iter = u.data(),
                          .lengths = lengths.data<std::int32_t>(),
                          .workspace = workspace.data(),
                          .diff_dst_layer = dy.data(),
                          .diff_src_layer = dx.data(),
                          .diff_src_iter = dh.data(),
                          .diff_weights_layer = dw.data(),
                          .diff_weights_iter = du.data()});
      // Left to right the gates' gradients are 7 3 1 and 3 1; the other way, mirrored.
      EXPECT_EQ(download<float>(dx), Floats({8, 4, 0, 6, 4, 0, 8, 0, 0}));
      EXPECT_EQ(download<float>(dh), Floats({14, 6, 0, 14, 6, 0}));
      EXPECT_EQ(download<float>(dw), Floats({100 + 16 + 17, 200 + 28 + 19}));
      EXPECT_EQ(download<float>(du), Floats({7 + 4, 17 + 5}));
    });
  });
}

// The first layer gives 2 and 3, and the second multiplies by 10 and 100.
TEST_P(Recurrent, DirectionsStayApartOrJoin) {
  const Buffer x = floats({1});
  const Buffer w = floats({2, 3, 10, 100});
  const Buffer u = floats(Floats(4, 0));
  for (const bool joins : {false, true}) {
    const Rnn op{.activation = RnnActivation::relu,
                 .direction = RnnDirection::sum,
                 .join_each_layer = joins,
                 .src_layer = f32({1, 1, 1}),
                 .weights_layer = f32({2, 2, 1, 1, 1}),
                 .weights_iter = f32({2, 2, 1, 1, 1})};
    for_each_plan(op, [&](const auto& rnn) {
      const Buffer y = poisoned<float>(1);
      rnn(stream(), {.src_layer = x.data(),
                     .weights_layer = w.data(),
                     .weights_iter = u.data(),
                     .dst_layer = y.data()});
      EXPECT_EQ(download<float>(y)[0], joins ? 550 : 320);
    });
  }
}

TEST_P(Recurrent, NanStaysInItsSequenceAndInfinityGivesTheLimit) {
  const float infinity = std::numeric_limits<float>::infinity();
  const Buffer x = floats({poison, infinity, -infinity, 0, infinity, -infinity});
  const Buffer w = floats({1, 1, 1, 1});
  const Rnn op{.cell = RnnCell::lstm,
               .src_layer = f32({2, 3, 1}),
               .weights_layer = f32({1, 1, 1, 4, 1}),
               .weights_iter = f32({1, 1, 1, 4, 1})};
  for_each_plan(op, [&](const auto& rnn) {
    const Buffer y = poisoned<float>(6);
    rnn(stream(), {.src_layer = x.data(),
                   .weights_layer = w.data(),
                   .weights_iter = w.data(),
                   .dst_layer = y.data()});
    const Floats h = download<float>(y);
    EXPECT_TRUE(std::isnan(h[0]) && std::isnan(h[3]));
    EXPECT_NEAR(h[1], std::tanh(1.0), 3e-7);
    EXPECT_NEAR(h[4], std::tanh(2.0), 3e-7);
    EXPECT_EQ(h[2], 0);
    EXPECT_EQ(h[5], 0);
  });
}

// h = 2 x + h, where q stands for (q - 10) / 2. The inputs 1, 2.5 and 100 give 2, 7 and 207.
TEST_P(Recurrent, EightBitsAreScaledAndSaturate) {
  const Buffer x = upload(std::vector<std::uint8_t>{12, 15, 210, 0});
  const Buffer scale = floats({0.25F});
  const TensorDesc weights({1, 1, 1, 1, 1}, DType::s8);
  for (const bool is_scaled : {false, true}) {
    const Buffer w = upload(std::vector<std::int8_t>(1, is_scaled ? 8 : 2));
    const Buffer u = upload(std::vector<std::int8_t>(1, is_scaled ? 4 : 1));
    Rnn op{.activation = RnnActivation::relu,
           .src_layer = TensorDesc({4, 1, 1}, DType::u8),
           .weights_layer = weights,
           .weights_iter = weights,
           .data_scale = 0.5F,
           .data_zero_point = 10};
    if (is_scaled) op.weights_quantization.scale = per_tensor;
    for_each_plan(op, [&](const auto& rnn) {
      const Buffer y = poisoned<std::uint8_t>(4);
      rnn(stream(), {.src_layer = x.data(),
                     .weights_layer = w.data(),
                     .weights_iter = u.data(),
                     .dst_layer = y.data(),
                     .weights_quantization = {.scale = is_scaled ? scale.data<float>() : nullptr}});
      // The last step adds -10 to the saturated 122.5.
      EXPECT_EQ(download<std::uint8_t>(y), std::vector<std::uint8_t>({14, 24, 255, 235}));
    });
  }
}

TEST_P(Recurrent, NarrowStatesRoundToNearest) {
  expect_nearest_states<bfloat16, bfloat16>(DType::bf16, DType::bf16, 128);
  expect_nearest_states<half, half>(DType::f16, DType::f16, 1024);
  expect_nearest_states<std::uint8_t, std::int8_t>(DType::u8, DType::s8, 20);
}

INSTANTIATE_TEST_SUITE_P(On, Recurrent, all_engines(), engine_label);

TEST(RecurrentThreads, GiveTheSameBits) {
  const Rnn op{.cell = RnnCell::lstm,
               .src_layer = f32({4, 30, 96}),
               .weights_layer = f32({1, 1, 96, 4, 96}),
               .weights_iter = f32({1, 1, 96, 4, 96})};
  Floats data(op.weights_iter.elements());
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = std::sin(static_cast<float>(i)) / 4;
  const auto run = [&](int threads) {
    const Stream stream(Engine::cpu({.threads = threads}));
    Floats y(op.src_layer.elements());
    plan(stream.engine(), op)(stream, {.src_layer = data.data(),
                                       .weights_layer = data.data(),
                                       .weights_iter = data.data(),
                                       .dst_layer = y.data()});
    return bytes_of(y);
  };
  EXPECT_EQ(run(1), run(5));
}

}  // namespace
}  // namespace treadle::test
