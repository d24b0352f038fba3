#include "cpu/threads.hpp"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>

#include <cfenv>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/fail.hpp"

#if HWY_ARCH_X86
#include <xmmintrin.h>
#endif

namespace treadle::detail::cpu {
namespace {

constexpr int max_threads = 4096;
/// Long enough to bridge the gap between two calls, and short beside a time slice.
constexpr std::chrono::microseconds spin_time{100};

/// Rounds to nearest and keeps subnormals, whatever the caller has set.
class DefaultArithmetic {
 public:
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
#if HWY_ARCH_X86
  DefaultArithmetic() {
    if (differs()) _mm_setcsr(standard);
  }
  ~DefaultArithmetic() {
    if (differs()) _mm_setcsr(callers_);
  }

 private:
  static constexpr unsigned standard = 0x1f80;
  static constexpr unsigned status_flags = 0x3f;
  bool differs() const { return (callers_ & ~status_flags) != standard; }
  unsigned callers_ = _mm_getcsr();
#else
  DefaultArithmetic() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_;
#endif
};

/// Keeps the first exception of a call's tasks, to throw it on the caller's thread.
class FirstFailure {
 public:
  void run(const Task& task, std::int64_t index) {
    try {
      task(index);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }
  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

/// A condition that is waited for by spinning briefly, then sleeping.
class Signal {
 public:
  template <class Ready>
  void wait(const Ready& ready) {
    const auto deadline = std::chrono::steady_clock::now() + spin_time;
    while (std::chrono::steady_clock::now() < deadline) {
      for (int i = 0; i < 32; ++i) {
        if (ready()) return;
        hwy::Pause();
      }
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    {
      const std::lock_guard lock(mutex_);
    }  // Lets a thread that is about to sleep get there.
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_ = 0;
};

/// How many forks lie between the first process and this one.
int fork_depth() {
  static std::atomic<int> depth = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

int default_count() {
  if (const char* value = std::getenv("TREADLE_NUM_THREADS"); value != nullptr && *value != '\0') {
    const std::string_view text = value;
    int count = 0;
    const char* end = std::from_chars(text.begin(), text.end(), count).ptr;
    if (end != text.end() || count < 1 || count > max_threads) {
      invalid("engine: TREADLE_NUM_THREADS is '{}'; it must be from 1 to {}", text, max_threads);
    }
    return count;
  }
  cpu_set_t allowed[max_threads / CPU_SETSIZE];
  return sched_getaffinity(0, sizeof allowed, allowed) == 0 ? CPU_COUNT_S(sizeof allowed, allowed)
                                                            : 1;
}

}  // namespace

class Threads::Crew {
 public:
  explicit Crew(int count) : shares_(count) {}

  ~Crew() {
    stopping_ = true;
    ++job_number_;
    job_posted_.notify();
    for (std::thread& worker : workers_) worker.join();
  }

  bool is_of_this_process() const { return fork_depth_ == fork_depth(); }

  /// False, with nothing done, if another call has the crew.
  bool try_run(std::int64_t tasks, const Task& task, bool backwards) {
    const std::unique_lock lock(busy_, std::try_to_lock);
    if (!lock) return false;
    if (workers_.empty()) hire();
    const std::int64_t count = std::ssize(shares_);
    for (std::int64_t i = 0; i < count; ++i) {
      shares_[i].begin = tasks * i / count;
      shares_[i].size = tasks * (i + 1) / count - shares_[i].begin;
      shares_[i].taken.store(0, std::memory_order_relaxed);
    }
    FirstFailure failure;
    job_ = {&task, &failure, backwards};
    open_ = true;
    ++job_number_;
    job_posted_.notify();
    work(0);
    open_ = false;
    all_left_.wait([&] { return inside_ == 0; });
    failure.rethrow();
    return true;
  }

 private:
  struct alignas(128) Share {
    std::atomic<std::int64_t> taken;
    std::int64_t begin = 0;
    std::int64_t size = 0;
  };

  struct Job {
    const Task* task = nullptr;
    FirstFailure* failure = nullptr;
    bool backwards = false;
  };

  void hire() {
    try {
      for (std::size_t i = 1; i < shares_.size(); ++i) {
        workers_.emplace_back([this, i, seen = job_number_.load()] { serve(i, seen); });
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // The threads that did start take over the others' shares.
    }
  }

  void serve(std::size_t own, unsigned seen) {
    const DefaultArithmetic arithmetic;
    while (true) {
      job_posted_.wait([&] { return job_number_ != seen; });
      seen = job_number_;
      if (stopping_) return;
      // The caller closes the job, then waits for those inside; a latecomer finds it closed.
      ++inside_;
      if (open_) work(own);
      if (--inside_ == 0) all_left_.notify();
    }
  }

  void work(std::size_t own) {
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(own + i) % shares_.size()];
      while (share.taken.load(std::memory_order_relaxed) < share.size) {
        const std::int64_t next = share.taken.fetch_add(1, std::memory_order_relaxed);
        if (next >= share.size) break;
        job_.failure->run(*job_.task,
                          share.begin + (job_.backwards ? share.size - 1 - next : next));
      }
    }
  }

  const int fork_depth_ = fork_depth();
  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::mutex busy_;
  Job job_;
  std::atomic<unsigned> job_number_ = 0;
  std::atomic<bool> open_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> inside_ = 0;
  Signal job_posted_;
  Signal all_left_;
};

Threads::Threads(const CpuOptions& options)
    : count_(options.threads == 0 ? default_count() : options.threads),
      parallel_for_(options.parallel_for) {
  if (count_ < 1 || count_ > max_threads) {
    invalid("engine: threads is {}; it must be from 0 to {}", count_, max_threads);
  }
}

// A crew from before a fork has no threads here, and its locks may be held: it is abandoned.
Threads::~Threads() {
  Crew* crew = crew_;
  if (crew != nullptr && crew->is_of_this_process()) delete crew;
}

Threads::Crew& Threads::crew() const {
  Crew* current = crew_;
  if (current != nullptr && current->is_of_this_process()) return *current;
  auto fresh = std::make_unique<Crew>(count_);
  return crew_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void Threads::run_tasks(std::int64_t tasks, const Task& task, bool backwards) const {
  const DefaultArithmetic arithmetic;
  if (tasks > 1 && parallel_for_) {
    FirstFailure failure;
    parallel_for_(tasks, [&](std::int64_t index) {
      const DefaultArithmetic on_this_thread;
      failure.run(task, index);
    });
    failure.rethrow();
  } else if (tasks <= 1 || count_ == 1 || !crew().try_run(tasks, task, backwards)) {
    for (std::int64_t i = 0; i < tasks; ++i) task(backwards ? tasks - 1 - i : i);
  }
}

}  // namespace treadle::detail::cpu
