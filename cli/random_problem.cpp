#include "random_problem.hpp"

#include <algorithm>
#include <utility>

#include "benchdnn/driver.hpp"
#include "benchdnn/reader.hpp"
#include "draft.hpp"

namespace treadle::cli {
namespace {

struct Writer {
  std::string_view flag;
  WriteProblem* write;
  /// Its share of the problems, which follows how many kernels it has.
  int weight;
};

constexpr Writer writers[] = {
    {"--binary", draft_binary, 2},
    {"--bnorm", draft_batch_norm, 2},
    {"--concat", draft_concat, 2},
    {"--conv", draft_convolution, 8},
    {"--deconv", draft_deconvolution, 3},
    {"--eltwise", draft_eltwise, 2},
    {"--gnorm", draft_group_norm, 4},
    {"--ip", draft_inner_product, 2},
    {"--lnorm", draft_layer_norm, 3},
    {"--lrn", draft_lrn, 2},
    {"--matmul", draft_matmul, 7},
    {"--pool", draft_pooling, 5},
    {"--prelu", draft_prelu, 1},
    {"--reduction", draft_reduction, 2},
    {"--reorder", draft_reorder, 3},
    {"--resampling", draft_resampling, 3},
    {"--rnn", draft_rnn, 2},
    {"--shuffle", draft_shuffle, 2},
    {"--softmax", draft_softmax, 2},
    {"--sum", draft_sum, 1},
};

/// Constant data and offsets, which cancel; one sign, which shows a stray 0 in a minimum or
/// maximum; and values whose squares are out of f32's range.
constexpr std::pair<double, double> ranges[] = {
    {3000.7, 3000.7}, {3000.7, 3000.71}, {3000, 3004}, {-3040, -3000}, {-200, -100},
    {0, 0},           {-90, 90},         {0.9, 1.1},   {-3e20, 4e20},  {-3e-25, 4e-25},
};

const Writer& choose_writer(Dice& dice, const std::vector<std::string>& drivers) {
  for (const std::string& flag : drivers) {
    if (std::ranges::count(writers, flag, &Writer::flag) == 0) {
      throw ReadError(flag +
                      ": only drivers may stand beside --random: " + benchdnn::driver_flags());
    }
  }
  std::vector<const Writer*> lots;
  for (const Writer& writer : writers) {
    if (drivers.empty() || std::ranges::count(drivers, writer.flag) > 0) {
      lots.insert(lots.end(), writer.weight, &writer);
    }
  }
  return *lots[dice.below(std::ssize(lots))];
}

}  // namespace

RandomProblem random_problem(std::uint64_t seed, std::int64_t number,
                             const std::vector<std::string>& drivers) {
  Draft draft(random_at(mix(seed), number));
  const Writer& writer = choose_writer(draft, drivers);
  draft << writer.flag;
  writer.write(draft);

  TrialOptions options{.seed = static_cast<std::uint64_t>(draft.between(1, 999))};
  if (draft.one_in(4)) {
    options.misalignment = static_cast<int>(draft.pick({1, 1, 2, 3, 4, 8}));
    // A kernel that looks at the alignment of only some of its tensors fails where they differ.
    if (draft.one_in(2)) options.misaligned_slots = draft.between(1, 0xffff);
  }
  options.special_values = draft.one_in(3);
  if (options.misalignment == 0) options.fence = static_cast<Fence>(draft.below(3));
  options.stray_nans = draft.one_in(5);
  if (draft.one_in(4)) options.range = ranges[draft.below(std::ssize(ranges))];
  // A range may make src infinite, which there may reach results through the padding.
  if (draft.line().starts_with("--deconv --dir=BWD_W")) options.range.reset();
  if (draft.one_in(3)) options.cache_bytes = 1;
  return {draft.line(), options};
}

}  // namespace treadle::cli
