#include "timing.hpp"

#include <algorithm>
#include <functional>

#include "core/choose.hpp"
#include "core/contraction_problem.hpp"
#include "median_time.hpp"

namespace treadle::cli {
namespace {

double median_time(const Stream& stream, const std::function<void()>& call) {
  if (stream.engine().kind() == EngineKind::cpu) return median_wall_time(call);
  constexpr int warm_ups = 3;
  constexpr int repeats = 15;
  call();  // The first may load its kernels.
  std::vector<double> samples;
  samples.reserve(warm_ups + repeats);
  for (int i = 0; i < warm_ups + repeats; ++i) samples.push_back(stream.queue().time(call));
  return median({samples.begin() + warm_ups, samples.end()});
}

/// Calls are timed in short bursts on an idle stream, so that none waits for room in its queue.
double host_time(const Trial& trial) {
  constexpr int burst = 8;
  std::vector<double> samples;
  for (int i = 0; i < 9; ++i) {
    trial.stream().wait();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < burst; ++call) trial.run();
    const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    samples.push_back(took.count() / burst);
  }
  trial.stream().wait();
  return median(samples);
}

}  // namespace

Timing measure(const Trial& trial) {
  const double run = median_time(trial.stream(), [&] { trial.run(); });
  const bool waits = trial.stream().engine().kind() == EngineKind::cpu;
  return {run, waits ? run : host_time(trial), median_wall_time([&] { trial.replan(); }, 5e3)};
}

double copy_microseconds(const Stream& stream, std::size_t bytes) {
  const std::size_t half = std::max<std::size_t>(bytes / 2, 1);
  const Buffer src(stream.engine(), half);
  const Buffer dst(stream.engine(), half);
  // Real data: untouched pages all map to one, and some hardware copies zeros faster.
  std::vector<std::uint32_t> data(half / sizeof(std::uint32_t) + 1);
  std::uint32_t state = 1;
  for (std::uint32_t& word : data) word = state = state * 1664525 + 1013904223;
  stream.copy(src.data(), data.data(), half);
  const double time =
      median_time(stream, [&] { stream.queue().copy(dst.data(), src.data(), half); });
  stream.wait();
  return time;
}

double peak_rate(const Stream& stream, const Work& work) {
  constexpr double long_enough = 2e3;  // Microseconds.
  const PlanOptions options;
  const detail::Planner planner{*stream.engine().device(), options};
  const Buffer scratch(stream.engine(), detail::scratch_alignment);
  for (detail::PeakProblem peak{work.a, work.b, std::int64_t{1} << 24};; peak.operations *= 2) {
    const auto routine = std::move(detail::Choice(planner).ask_list(peak).routine);
    detail::Queue& queue = stream.queue();
    const auto time = [&] {
      return queue.time(
          [&] { queue.start(*routine, {queue, {}, scratch.data<std::byte>()}, false, nullptr); });
    };
    double best = std::min(time(), time());
    if (best < long_enough) continue;
    for (int i = 0; i < 5; ++i) best = std::min(best, time());
    return static_cast<double>(peak.operations) / best;
  }
}

}  // namespace treadle::cli
