#pragma once

#include <functional>
#include <mutex>
#include <sycl/sycl.hpp>
#include <vector>

#include "core/device.hpp"

namespace treadle::detail::gpu {

/// A stream over a SYCL queue. If that is out of order, events give the order: each command waits
/// for the one before it in the call, and the first for what the call comes after.
class SyclQueue final : public Queue {
 public:
  explicit SyclQueue(sycl::queue queue) : queue_(std::move(queue)) {}
  ~SyclQueue() override;

  void start(const Routine& routine, const Call& call, bool own_scratch, void* events) override;
  void copy(void* dst, const void* src, std::size_t bytes) override;
  void wait() override;
  const void* native() const override { return &queue_; }
  double time(const std::function<void()>& call) override;

  /// Adds a command to the call that is being started.
  void submit(const std::function<void(sycl::handler&)>& command);

 private:
  /// Whether the queue's own order is enough for calls that give no events.
  bool skips_events() const;
  /// Starts to read `words` vectors at `memory`, which empties the cache.
  sycl::event flush(sycl::uint4* memory, std::size_t words);
  double time_by_events(const std::function<void()>& call, sycl::uint4* memory, std::size_t words);
  double time_by_clock(const std::function<void()>& call, sycl::uint4* memory, std::size_t words);

  sycl::queue queue_;
  std::mutex mutex_;                    // Held while a call is started.
  std::vector<sycl::event> after_;      // What the next command waits for.
  sycl::event last_in_order_;           // The end of the last call that gave no events.
  std::vector<sycl::event> unordered_;  // The ends of those since then that did.
  sycl::event last_on_scratch_;
  bool without_events_ = false;  // Of the call that is being started.
};

bool is_nvidia(const sycl::device& device);

/// Runs `work`, and turns SYCL's exceptions into ours.
void reporting_errors(const std::function<void()>& work);

}  // namespace treadle::detail::gpu
