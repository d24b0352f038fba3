// LRN across up to five channels, straight from tensor to tensor. The forward pass is one loop. A
// gradient has a term from each window that holds its element, and a first loop works those out.

#include <algorithm>
#include <cstring>
#include <vector>

#include "cpu/device.hpp"
#include "cpu/lrn_exact.hpp"
#include "cpu/lrn_kernels.hpp"

namespace treadle::detail::cpu {
namespace {

constexpr int reach = ChannelRun::reach;
constexpr std::int64_t task_size = 1 << 15;

/// What both layouts need.
class ShortLrn : public Routine {
 public:
  ShortLrn(const CpuDevice& device, const LrnProblem& problem, const WindowLayout& layout)
      : threads_(device.threads),
        response_(problem.response),
        along_(layout.shape[window::width]),
        planes_(layout.shape[window::planes].outputs()),
        positions_(layout.shape[window::channels].outputs()),
        src_(problem.src),
        diff_dst_(problem.diff_dst),
        dst_(layout.epilogue.dst),
        size_(size_of(dst_.type)),
        kernels_(lrn_kernels(device.target).short_kernels(dst_.type, positions_ == 1)),
        exact_(problem, layout.shape) {}

 protected:
  void write_exactly(const Call& call, std::int64_t start, std::int64_t count) const {
    for (std::int64_t i = start; i < start + count; ++i) exact_.write_at(call, dst_, i);
  }

  const Threads& threads_;
  window::Response response_;
  window::Mapping along_;
  std::int64_t planes_;
  std::int64_t positions_;
  int src_;
  int diff_dst_;
  Access dst_;
  std::int64_t size_;
  ShortLrnKernels kernels_;
  ExactLrn exact_;
};

/// It walks through the channels with a short run of positions, so that a window's runs stay in the
/// first-level cache.
class ChannelsFirst final : public ShortLrn {
 public:
  using ShortLrn::ShortLrn;

  void run(const Call& call) const override {
    const std::int64_t length = round_up(divide_up(positions_, divide_up(positions_, longest)), 32);
    const std::int64_t parts = divide_up(positions_, length);
    // Threads that write parts of the same short rows take each other's lines.
    const std::int64_t channels = along_.src_size;
    const std::int64_t shares = planes_ * parts < 32 ? divide_up(threads_.count(), planes_) : 1;
    const std::int64_t depth = std::max<std::int64_t>(32, divide_up(channels, shares));
    const std::int64_t blocks = divide_up(channels, depth);
    const std::int64_t batch = divide_up(task_size, length * std::min(depth, channels));
    threads_.run_in_batches(planes_ * blocks * parts, batch, [&](std::int64_t i) {
      const std::int64_t first = i % parts * length;
      const std::int64_t start = i / parts / blocks * channels * positions_ + first;
      const std::int64_t count = std::min(length, positions_ - first);
      const std::int64_t begin = i / parts % blocks * depth;
      const std::int64_t end = std::min(begin + depth, channels);
      diff_dst_ < 0 ? forward(call, start, count, begin, end)
                    : backward(call, start, count, begin, end);
    });
  }

 private:
  static constexpr std::int64_t longest = 512;
  static constexpr float zeros[longest] = {};

  /// The channels from `low` to `high` past channel `c`, of which `row` gives the runs.
  template <class Row>
  ChannelRun around(std::int64_t c, std::int64_t low, std::int64_t high, std::int64_t count,
                    const Row& row) const {
    ChannelRun run{.count = count, .taps_lead = (high + 1) * positions_, .lead = positions_};
    for (int k = -reach; k <= reach; ++k) {
      const bool is_there = k >= std::max(low, -c) && k <= std::min(high, along_.src_size - 1 - c);
      run.taps[reach + k] = is_there ? static_cast<const void*>(row(c + k)) : zeros;
    }
    return run;
  }

  /// The runs of a tensor's channels.
  auto rows(std::byte* tensor, std::int64_t start) const {
    return [first = tensor + start * size_, pitch = positions_ * size_](std::int64_t c) {
      return first + c * pitch;
    };
  }

  /// `count` positions from element `start`, in the channels from `begin` to `end` after it.
  void forward(const Call& call, std::int64_t start, std::int64_t count, std::int64_t begin,
               std::int64_t end) const {
    const auto x = rows(call.get<std::byte>(src_), start);
    const auto dst = rows(call.locate(dst_), start);
    for (std::int64_t c = begin; c < end; ++c) {
      if (kernels_.respond(response_, around(c, along_.low, along_.high, count, x), dst(c)))
        write_exactly(call, start + c * positions_, count);
    }
  }

  void backward(const Call& call, std::int64_t start, std::int64_t count, std::int64_t begin,
                std::int64_t end) const {
    const auto x = rows(call.get<std::byte>(src_), start);
    const auto dy = rows(call.get<std::byte>(diff_dst_), start);
    const auto dst = rows(call.locate(dst_), start);
    // Those of the last few channels.
    alignas(cache_line) float own_rows[reach + 1][longest + granule];
    alignas(cache_line) float term_rows[ChannelRun::most_taps][longest + granule];
    const auto own = [&](std::int64_t c) { return own_rows[c % std::ssize(own_rows)]; };
    const auto terms = [&](std::int64_t c) { return term_rows[c % std::ssize(term_rows)]; };
    std::int64_t exact_until = 0;
    std::int64_t next = std::max<std::int64_t>(begin - along_.high, 0);
    for (std::int64_t c = next + along_.low; c < end; ++next, ++c) {
      if (next < along_.src_size &&
          kernels_.terms(response_, around(next, along_.low, along_.high, count, x), dy(next),
                         own(next), terms(next))) {
        exact_until = next + along_.high + 1;
      }
      if (c < begin) continue;
      if (c < exact_until) {
        write_exactly(call, start + c * positions_, count);
      } else {
        kernels_.gradient(response_, around(c, -along_.high, -along_.low, count, terms), x(c),
                          own(c), dst(c));
      }
    }
  }
};

/// The tensors are flat arrays. Each tap is that array, shifted, and masked at the pixels' ends.
class ChannelsLast final : public ShortLrn {
 public:
  static constexpr std::int64_t most_channels = 1 << 16;

  ChannelsLast(const CpuDevice& device, const LrnProblem& problem, const WindowLayout& layout)
      : ShortLrn(device, problem, layout),
        total_(planes_ * along_.src_size),
        channels_(along_.src_size + std::min(total_, longest) + 2 * margin + granule) {
    for (float c = 0; float& channel : channels_) {
      channel = c;
      c = c + 1 < static_cast<float>(along_.src_size) ? c + 1 : 0;
    }
  }

  void run(const Call& call) const override {
    threads_.run_in_batches(divide_up(total_, longest), task_size / longest, [&](std::int64_t i) {
      const std::int64_t start = i * longest;
      const std::int64_t count = std::min(longest, total_ - start);
      const bool met_huge =
          diff_dst_ < 0 ? forward(call, start, count) : backward(call, start, count);
      if (met_huge) write_exactly(call, start, count);
    });
  }

 private:
  static constexpr std::int64_t longest = 1024;
  /// A gradient's first loop takes so many more elements on each side: a whole vector.
  static constexpr std::int64_t margin = 16;
  using Copy = std::byte[(longest + 4 * margin) * sizeof(float)];

  /// Element `start` of a tensor, around which two margins more than `count` can be read.
  const std::byte* reach_into(const std::byte* tensor, std::int64_t start, std::int64_t count,
                              Copy& copy) const {
    const std::int64_t begin = start - 2 * margin;
    const std::int64_t end = start + count + 2 * margin;
    if (begin >= 0 && end <= total_) return tensor + start * size_;
    const std::int64_t first = std::max<std::int64_t>(begin, 0);
    std::memset(copy, 0, (end - begin) * size_);
    std::memcpy(copy + (first - begin) * size_, tensor + first * size_,
                (std::min(end, total_) - first) * size_);
    return copy + 2 * margin * size_;
  }

  /// The channels from `low` to `high` past those of element `start`, which is at `middle`.
  ChannelRun around(const void* middle, std::int64_t size, std::int64_t start, std::int64_t count,
                    std::int64_t low, std::int64_t high) const {
    const std::int64_t channels = along_.src_size;
    const std::int64_t lead = prefetch_distance / size_;
    ChannelRun run{.channels = &channels_[(start + margin * channels) % channels],
                   .count = count,
                   .taps_lead = lead,
                   .lead = lead};
    for (int k = -reach; k <= reach; ++k) {
      run.taps[reach + k] = static_cast<const std::byte*>(middle) + k * size;
      run.limits[reach + k] = static_cast<float>(k < 0       ? (k >= low ? -k - 1 : channels)
                                                 : k <= high ? channels - k
                                                             : 0);
    }
    return run;
  }

  bool forward(const Call& call, std::int64_t start, std::int64_t count) const {
    alignas(cache_line) Copy copy;
    const std::byte* x = reach_into(call.get<std::byte>(src_), start, count, copy);
    return kernels_.respond(response_, around(x, size_, start, count, along_.low, along_.high),
                            call.locate(dst_) + start * size_);
  }

  bool backward(const Call& call, std::int64_t start, std::int64_t count) const {
    alignas(cache_line) Copy copies[2];
    alignas(cache_line) float own[longest + 2 * margin];
    alignas(cache_line) float terms[longest + 2 * margin];
    const std::byte* x = reach_into(call.get<std::byte>(src_), start, count, copies[0]);
    const std::byte* dy = reach_into(call.get<std::byte>(diff_dst_), start, count, copies[1]);
    const ChannelRun wider = around(x - margin * size_, size_, start - margin, count + 2 * margin,
                                    along_.low, along_.high);
    if (kernels_.terms(response_, wider, dy - margin * size_, own, terms)) return true;
    kernels_.gradient(
        response_, around(terms + margin, sizeof(float), start, count, -along_.high, -along_.low),
        x, own + margin, call.locate(dst_) + start * size_);
    return false;
  }

  std::int64_t total_;
  std::vector<float> channels_;  // Of the first elements.
};

}  // namespace

Answer plan_short_lrn(const Planner& planner, const LrnProblem& problem) {
  const WindowLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  const CpuDevice& device = device_of(planner);
  const window::Mapping along = layout.shape[window::width];
  const window::Response response = problem.response;
  const DType type = layout.epilogue.dst.type;
  if (!problem.across_channels || along.low < -reach || along.high > reach) {
    return "it is not across up to 5 channels";
  }
  const std::int64_t positions = layout.shape[window::channels].outputs();
  if (positions == 1 ? along.src_size > ChannelsLast::most_channels : positions < 16) {
    return "it needs 16 positions with channels first, or up to 65,536 channels last";
  }
  // No base may overflow before its sum is huge.
  const auto is_usual = [](float x) { return std::isnormal(x) && x > 0 && x < 0x1p60F; };
  if (lrn_kernels(device.target).short_kernels == nullptr || response.beta != 0.75F ||
      !is_usual(response.k) || !is_usual(response.factor)) {
    return "it needs beta = 0.75, a positive k and alpha, and the processor's quick roots";
  }
  const auto is_alike = [&](int slot) { return slot < 0 || problem.desc(slot).dtype() == type; };
  if (!layout.is_plain() || !is_alike(problem.src) || !is_alike(problem.diff_dst) ||
      is_integer(type)) {
    return "it has post-ops, or the tensors are not dense and of one floating-point type";
  }
  if (positions == 1) return std::make_unique<ChannelsLast>(device, problem, layout);
  return std::make_unique<ChannelsFirst>(device, problem, layout);
}

}  // namespace treadle::detail::cpu
