// The reference for recurrent networks, their rules, and their planning: all without an engine's
// kernels.

#include <bit>
#include <cmath>
#include <map>

#include "benchdnn/reader.hpp"
#include "engines.hpp"
#include "gpu/rnn_tiling.hpp"
#include "ops/rnn.hpp"
#include "reference/reference.hpp"
#include "test_data.hpp"

namespace treadle::test {
namespace {

using detail::Traits;
using detail::reference::Estimate;

/// By the arguments' names. Every tensor is dense, and has elements of 4 bytes.
using HostTensors = std::map<std::string, std::vector<float>>;
using Results = std::map<std::string, std::vector<Estimate>>;

/// Runs the reference. The inputs that `tensors` lacks are added to it.
template <class Op>
Results run_reference(const cli::Case& problem, HostTensors& tensors) {
  static const detail::cpu::Threads threads({.threads = 1});
  const Op op = Traits<Op>::complete(std::get<Op>(problem.op));
  const detail::Arguments arguments = Traits<Op>::arguments(op);
  std::vector<void*> slots(arguments.size());
  Results results;
  for (int slot = 0; slot < std::ssize(arguments); ++slot) {
    const detail::Argument& argument = arguments[slot];
    if (argument.use == detail::Use::none) continue;
    const auto [own, is_new] = tensors.try_emplace(argument.name, argument.desc.elements());
    slots[slot] = own->second.data();
    if (argument.is_output()) {
      results[argument.name].resize(argument.desc.elements());
    } else if (is_new) {
      cli::fill_with_data(problem, argument, slot, {}, threads,
                          static_cast<std::byte*>(slots[slot]));
    }
  }
  const auto keep = [&](int slot, const Dims&, std::int64_t index, Estimate estimate) {
    results[arguments[slot].name][index] = estimate;
    tensors[arguments[slot].name][index] = static_cast<float>(estimate.value);
  };
  detail::reference::compute(op, {arguments, slots, threads, keep});
  return results;
}

void expect_true_gradients(const std::string& options) {
  const auto forward = cli::read_line("--rnn --prop=FWD_D " + options);
  const auto backward = cli::read_line("--rnn --prop=BWD_DW --flags=O " + options);
  for (std::size_t i = 0; i < forward.size(); ++i) {
    SCOPED_TRACE(forward[i].line);
    HostTensors tensors;
    // The two sequences have 3 and 2 steps, as the bits of s32.
    tensors["lengths"] = {std::bit_cast<float>(3), std::bit_cast<float>(2)};
    run_reference<Rnn>(forward[i], tensors);
    const Results gradients = run_reference<RnnBackward>(backward[i], tensors);
    const auto loss = [&] {
      double sum = 0;
      for (const auto& [name, values] : run_reference<Rnn>(forward[i], tensors)) {
        if (name == "workspace") continue;
        const std::vector<float>& weights = tensors.at("diff_" + name);
        for (std::size_t j = 0; j < values.size(); ++j) sum += values[j].value * weights[j];
      }
      return sum;
    };
    for (const auto& [name, values] : gradients) {
      std::vector<float>& input = tensors.at(name.substr(std::string("diff_").size()));
      // A stride that divides no axis meets every position of each.
      for (std::size_t j = 0; j < values.size(); j += values.size() > 48 ? 5 : 1) {
        const float middle = input[j];
        const double above = input[j] = middle + 0x1p-14F;
        const double high = loss();
        const double below = input[j] = middle - 0x1p-14F;
        const double low = loss();
        input[j] = middle;
        ASSERT_NEAR(values[j].value, (high - low) / (above - below), 2e-6) << name << " " << j;
      }
    }
  }
}

TEST(RnnReference, GradientsOfThreeBidirectionalLayersAgreeWithFiniteDifferences) {
  expect_true_gradients(
      "--alg=VANILLA_RNN,VANILLA_LSTM,VANILLA_GRU,LBR_GRU --activation=TANH --direction=concat,sum "
      "--join-each-layer=false,true --variable-lengths=true l3t3mb2sic2slc3");
}

TEST(RnnReference, OtherGradientsAgreeWithFiniteDifferences) {
  expect_true_gradients(
      "--activation=RELU,LOGISTIC --alpha=0.25 --direction=left2right,right2left l2t3mb2sic2");
  expect_true_gradients("--alg=VANILLA_LSTM l2t1mb2sic3dhc2slc2");
}

TEST(RnnReference, AllowsNoMoreAtTheEndOfALongSequence) {
  for (const cli::Case& problem :
       cli::read_line("--rnn --alg=VANILLA_RNN,VANILLA_LSTM,VANILLA_GRU,LBR_GRU l2t100mb1sic48")) {
    HostTensors tensors;
    const Results results = run_reference<Rnn>(problem, tensors);
    const auto most_allowed = [&](int first_step, int steps) {
      const auto part = std::span(results.at("dst_layer")).subspan(first_step * 48, steps * 48);
      return std::ranges::max(part, {}, &Estimate::error).error;
    };
    EXPECT_LT(most_allowed(0, 100), 1e-3) << problem.line;
    EXPECT_LT(most_allowed(80, 20), 2 * most_allowed(0, 20)) << problem.line;
  }
}

template <class Op>
void expect_same_line(const std::string& line) {
  const cli::Case problem = cli::read_line(line).at(0);
  const Op op = plan(Engine::cpu(), std::get<Op>(problem.op)).op();
  std::vector<void*> slots;
  for (const detail::Argument& argument : Traits<Op>::arguments(op)) {
    const bool is_passed = argument.is_optional() ? problem.optional.contains(argument.name)
                                                  : argument.use != detail::Use::none;
    slots.push_back(is_passed ? &slots : nullptr);
  }
  EXPECT_EQ(Traits<Op>::line(op, slots), line);
}

TEST(RnnRules, LoggedLinesCanBeReplayed) {
  expect_same_line<Rnn>(
      "--rnn --prop=FWD_D --alg=VANILLA_RNN --activation=RELU --alpha=0.5 --direction=concat "
      "--join-each-layer=true --variable-lengths=true --dt=f16:f16:f32:f32:f32:f16:f32 "
      "--tag=bac:abcde:abc --without=src_iter l2t3mb4sic5slc6dhc5");
  expect_same_line<RnnBackward>(
      "--rnn --prop=BWD_DW --flags=O --alg=VANILLA_LSTM --direction=sum "
      "--dt=bf16:bf16:bf16:bf16:f32:f32:f32 --tag=abc:abdec:bac "
      "--without=diff_dst_iter_c+diff_bias l2t3mb4sic5slc5dhc5");
}

TEST(RnnRules, ErrorsNameTheArgumentAndTheRule) {
  const auto f32 = [](const Dims& dims) { return TensorDesc(dims, DType::f32); };
  const auto refused = [&](const auto& change) {
    Rnn op{.cell = RnnCell::gru,
           .src_layer = f32({5, 2, 4}),
           .weights_layer = f32({2, 1, 4, 3, 4}),
           .weights_iter = f32({2, 1, 4, 3, 4})};
    change(op);
    return refusal([&] { plan(Engine::cpu(), op); });
  };
  EXPECT_EQ(refused([](Rnn&) {}), "");
  EXPECT_EQ(refused([](Rnn& op) { op.weights_iter = {}; }),
            "rnn: weights_iter is missing; it must be given");
  EXPECT_EQ(refused([&](Rnn& op) { op.src_layer = f32({5, 2}); }),
            "rnn: src_layer has the shape 5x2; it must have 3 axes");
  EXPECT_EQ(refused([](Rnn& op) { op.direction = RnnDirection::sum; }),
            "rnn: weights_iter has the shape 2x1x4x3x4; it must be 2x2x4x3x4, for layers, "
            "directions, inputs, gates and hidden units");
  EXPECT_EQ(refused([&](Rnn& op) {
              op.src_layer = f32({5, 2, 7});
              op.weights_layer = f32({2, 1, 7, 3, 4});
            }),
            "rnn: weights_deeper is missing; it must be given, since the first layer has 7 inputs "
            "and the others 4");
  EXPECT_EQ(refused([&](Rnn& op) { op.src_iter_c = f32({2, 1, 2, 4}); }),
            "rnn: src_iter_c is given; it must be left out, since only lstm has it");
  EXPECT_EQ(refused([](Rnn& op) { op.data_scale = 2; }),
            "rnn: src_layer is of type f32; with scales or a zero point it must be u8 or s8");
  EXPECT_EQ(refused([](Rnn& op) { op.src_layer = op.src_layer.dense(DType::u8); }),
            "rnn: weights_iter is of type f32; with an 8-bit src_layer it must be s8");
}

TEST(RnnTiles, CoverEveryCellWithWholeTeams) {
  using namespace detail::gpu;
  for (const int planes : {1, 2, 3, 4}) {
    for (const std::int64_t batch : {1, 5, 64, 1000}) {
      for (const std::int64_t units : {1, 9, 512, 5000}) {
        const RnnTiling tiling = choose_rnn_tiling(
            {.multiprocessors = 132}, {.sum_planes = planes, .batch = batch, .units = units});
        const int rows = rnn_tile_rows << tiling.row_tiles_log2;
        const int columns = rnn_tile_units << tiling.unit_tiles_log2;
        EXPECT_EQ(tiling.row_groups, (batch + rows - 1) / rows);
        EXPECT_EQ(tiling.unit_groups, (units + columns - 1) / columns);
        EXPECT_EQ(tiling.threads, rows * columns * planes << tiling.teams_log2);
        EXPECT_EQ(tiling.threads % widest_sub_group, 0);
        EXPECT_LE(tiling.threads, usual_threads);
      }
    }
  }
}

}  // namespace
}  // namespace treadle::test
