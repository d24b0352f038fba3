#include "gpu/sycl/queue.hpp"

#include <utility>

#include "core/fail.hpp"
#include "treadle/sycl.hpp"

namespace treadle::detail::gpu {
namespace {

bool is_complete(const sycl::event& event) {
  return event.get_info<sycl::info::event::command_execution_status>() ==
         sycl::info::event_command_status::complete;
}

}  // namespace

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
    last_on_scratch_.wait();
  } catch (const sycl::exception&) {  // NOLINT(bugprone-empty-catch): then nothing runs any more.
  }
}

void SyclQueue::submit(const std::function<void(sycl::handler&)>& command) {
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
    // Reading this much empties the cache, and takes long enough for the host to run ahead.
    const std::size_t words =
        device.is_gpu() ? device.get_info<sycl::info::device::global_mem_cache_size>() : 1;
    const std::unique_ptr<sycl::uint4, decltype(restore)> memory(
        sycl::malloc_device<sycl::uint4>(words, usual), restore);
    if (!memory) fail(ErrorCode::out_of_memory, "sycl: no room to flush the cache");
    queue_ =
        sycl::queue(usual.get_context(), device,
                    {sycl::property::queue::in_order(), sycl::property::queue::enable_profiling()});
    sycl::uint4* flush = memory.get();
    queue_.memset(flush, 0, words * sizeof *flush);
    const sycl::event start = queue_.parallel_for(words, [=](std::size_t i) {
      if (const sycl::uint4 word = flush[i]; word.x() + word.w() != 0) flush[i] = sycl::uint4(0);
    });
    last_in_order_ = start;
    call();
    const auto end_of = [](const sycl::event& event) {
      return event.get_profiling_info<sycl::info::event_profiling::command_end>();
    };
    microseconds = 1e-3 * static_cast<double>(end_of(last_in_order_) - end_of(start));
  });
  return microseconds;
}

}  // namespace treadle::detail::gpu
