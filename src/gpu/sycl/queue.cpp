#include "gpu/sycl/queue.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "treadle/sycl.hpp"

namespace treadle::detail::gpu {
namespace {

bool is_complete(const sycl::event& event) {
  return event.get_info<sycl::info::event::command_execution_status>() ==
         sycl::info::event_command_status::complete;
}

/// An NVIDIA GPU's time in nanoseconds, in its kernels.
std::uint64_t read_clock() {
  std::uint64_t now = 0;
#if defined(__SYCL_DEVICE_ONLY__) && defined(__NVPTX__)
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
#endif
  return now;
}

}  // namespace

bool is_nvidia(const sycl::device& device) {
  return device.get_backend() == sycl::backend::ext_oneapi_cuda;
}

void reporting_errors(const std::function<void()>& work) {
  try {
    work();
  } catch (const sycl::exception& error) {
    fail(error.code() == sycl::errc::memory_allocation ? ErrorCode::out_of_memory
                                                       : ErrorCode::device,
         "sycl: {}", error.what());
  }
}

// sycl::free doesn't wait for the kernels that use the scratch.
SyclQueue::~SyclQueue() {
  try {
    if (skips_events() && !scratch.empty()) queue_.wait();
    last_on_scratch_.wait();
  } catch (const sycl::exception&) {  // NOLINT(bugprone-empty-catch): then nothing runs any more.
  }
}

// On an NVIDIA GPU, an event after each launch takes over a microsecond of the device's time.
bool SyclQueue::skips_events() const {
  return queue_.is_in_order() && is_nvidia(queue_.get_device());
}

void SyclQueue::submit(const std::function<void(sycl::handler&)>& command) {
#ifdef TREADLE_SYCL_FOR_NVIDIA
  if (without_events_) return sycl::ext::oneapi::experimental::submit(queue_, command);
#endif
  const sycl::event done = queue_.submit([&](sycl::handler& handler) {
    handler.depends_on(after_);
    command(handler);
  });
  after_ = {done};
}

void SyclQueue::start(const Routine& routine, const Call& call, bool own_scratch, void* events) {
  auto* given = static_cast<SyclEvents*>(events);
  const std::lock_guard lock(mutex_);
  reporting_errors([&] {
    without_events_ = given == nullptr && skips_events();
    if (without_events_) return routine.run(call);
    after_ = given != nullptr ? given->after : std::exchange(unordered_, {});
    if (given == nullptr) after_.push_back(last_in_order_);
    if (own_scratch) after_.push_back(last_on_scratch_);
    routine.run(call);
    // An empty problem launches nothing, and its event must still follow the others.
    if (after_.size() != 1) submit([](sycl::handler& handler) { handler.single_task([] {}); });
    (given != nullptr ? given->done : last_in_order_) = after_[0];
    if (own_scratch) last_on_scratch_ = after_[0];
    if (given == nullptr || queue_.is_in_order()) return;
    if (unordered_.size() == unordered_.capacity()) std::erase_if(unordered_, is_complete);
    unordered_.push_back(after_[0]);
  });
}

void SyclQueue::copy(void* dst, const void* src, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  reporting_errors([&] {
    if (!queue_.is_in_order()) queue_.wait_and_throw();
    last_in_order_ = queue_.memcpy(dst, src, bytes);
  });
}

void SyclQueue::wait() {
  reporting_errors([&] { queue_.wait_and_throw(); });
}

sycl::event SyclQueue::flush(sycl::uint4* memory, std::size_t words) {
  queue_.memset(memory, 0, words * sizeof *memory);
  return queue_.parallel_for(words, [=](std::size_t i) {
    if (const sycl::uint4 word = memory[i]; word.x() + word.w() != 0) memory[i] = sycl::uint4(0);
  });
}

double SyclQueue::time_by_events(const std::function<void()>& call, sycl::uint4* memory,
                                 std::size_t words) {
  queue_ =
      sycl::queue(queue_.get_context(), queue_.get_device(),
                  {sycl::property::queue::in_order(), sycl::property::queue::enable_profiling()});
  // The flush also takes long enough for the host to run ahead.
  const sycl::event start = flush(memory, words);
  last_in_order_ = start;
  call();
  const auto end_of = [](const sycl::event& event) {
    return event.get_profiling_info<sycl::info::event_profiling::command_end>();
  };
  return 1e-3 * static_cast<double>(end_of(last_in_order_) - end_of(start));
}

// DPC++'s CUDA adapter keeps an event's time as a float of milliseconds since it started, which
// after a minute counts in steps of 4 microseconds.
double SyclQueue::time_by_clock(const std::function<void()>& call, sycl::uint4* memory,
                                std::size_t words) {
  constexpr std::uint64_t head_start = 300'000;  // For the host, in nanoseconds.
  queue_ =
      sycl::queue(queue_.get_context(), queue_.get_device(), sycl::property::queue::in_order());
  flush(memory, words);
  auto* clock = reinterpret_cast<std::uint64_t*>(memory);
  last_in_order_ = queue_.single_task([=] {
    for (const std::uint64_t start = read_clock();
         start > 0 && read_clock() - start < head_start;) {
    }
    clock[0] = read_clock();
  });
  call();
  queue_.single_task([=] { clock[1] = read_clock(); });
  std::uint64_t times[2] = {};
  queue_.memcpy(times, clock, sizeof times).wait();
  return 1e-3 * static_cast<double>(times[1] - times[0]);
}

double SyclQueue::time(const std::function<void()>& call) {
  wait();
  double microseconds = 0;
  const sycl::queue usual = queue_;
  const auto restore = [&](void* memory) {
    queue_.wait();
    sycl::free(memory, queue_);
    queue_ = usual;
  };
  reporting_errors([&] {
    const sycl::device device = usual.get_device();
    // Four times the cache.
    const std::size_t words = std::max<std::size_t>(
        device.is_gpu() ? device.get_info<sycl::info::device::global_mem_cache_size>() / 4 : 0, 1);
    const std::unique_ptr<sycl::uint4, decltype(restore)> memory(
        sycl::malloc_device<sycl::uint4>(words, usual), restore);
    if (!memory) fail(ErrorCode::out_of_memory, "sycl: no room to flush the cache");
    microseconds = is_nvidia(device) ? time_by_clock(call, memory.get(), words)
                                     : time_by_events(call, memory.get(), words);
  });
  return microseconds;
}

}  // namespace treadle::detail::gpu
