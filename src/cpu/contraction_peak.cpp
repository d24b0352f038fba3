// The kernels on data that stays in the first-level cache: the limit that benchmarks compare with.

#include <algorithm>

#include "cpu/contraction_plan.hpp"

namespace treadle::detail::cpu::gemm {
namespace {

Word word_of(const CpuDevice& device, const PeakProblem& peak) {
  const Arguments factors{{"a", TensorDesc({1}, peak.a)}, {"b", TensorDesc({1}, peak.b)}};
  return choose_word(device.contraction, {.tensors = factors, .a = {0}, .b = {1}});
}

}  // namespace

Answer plan_peak(const Planner& planner, const PeakProblem& peak) {
  const CpuDevice& device = device_of(planner);
  const Word word = word_of(device, peak);
  constexpr int words = 256;
  const int panel = device.contraction.widest_panel;
  const std::int64_t tiles = peak.operations / (2 * tile_rows * panel * words * terms_in(word));
  return routine_of([&device, word, panel, tiles](const Call&) {
    const std::int64_t tasks = 8 * device.threads.count();
    device.threads.run(tasks, [&](std::int64_t task) {
      alignas(cache_line) float factor[words];
      alignas(cache_line) float out[granule];
      std::fill_n(factor, words, 1.0F / 3);
      const Segment segment{0, 0, words};
      std::array<Row, tile_rows + tallest_tile> rows{};
      rows.fill({reinterpret_cast<std::uintptr_t>(factor), 0, 0});
      Tiles tile{};
      tile.rows = rows.data();
      tile.row_count = tile_rows;
      tile.segments = &segment;
      tile.segment_count = 1;
      tile.a_step = word_bytes;
      tile.b = reinterpret_cast<const std::byte*>(factor);
      tile.columns = tile.panel = panel;
      tile.out = out;
      const auto multiply = device.contraction.panels(word);
      for (std::int64_t i = task; i < tiles; i += tasks) multiply(tile);
    });
  });
}

Answer plan_amx_peak(const Planner& planner, const PeakProblem& peak) {
  const CpuDevice& device = device_of(planner);
  const Word word = word_of(device, peak);
  const auto spin = amx_kernels(device.target, word).spin;
  if (spin == nullptr) return "there is no AMX for these types";
  const std::int64_t tasks = 8 * device.threads.count();
  const std::int64_t times =
      peak.operations / tasks / (2 * amx_block * amx_block * amx_side * terms_in(word));
  return routine_of([&device, spin, tasks, times](const Call&) {
    device.threads.run(tasks, [&](std::int64_t) { spin(times); });
  });
}

}  // namespace treadle::detail::cpu::gemm
