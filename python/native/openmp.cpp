#include "openmp.hpp"

#include <atomic>
#include <bit>
#include <vector>

namespace treadle::python {
namespace {

using Task = std::function<void(std::int64_t)>;
using Parallel = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);
using ThreadNumber = int (*)();

struct alignas(128) Share {
  std::atomic<std::int64_t> next;
  std::int64_t end = 0;
};

struct Job {
  const Task& task;
  ThreadNumber thread_number;
  std::vector<Share> shares;
};

/// A thread starts with its own share, whose data its cache may hold, and then helps with the
/// others. So it doesn't matter how many threads OpenMP grants.
void work(void* data) {
  Job& job = *static_cast<Job*>(data);
  const std::size_t own = job.thread_number();
  for (std::size_t i = 0; i < job.shares.size(); ++i) {
    Share& share = job.shares[(own + i) % job.shares.size()];
    for (std::int64_t index = share.next++; index < share.end; index = share.next++) {
      job.task(index);
    }
  }
}

}  // namespace

ParallelFor on_openmp(std::uintptr_t parallel, std::uintptr_t thread_number, int threads) {
  return [=](std::int64_t count, const Task& task) {
    Job job{task, std::bit_cast<ThreadNumber>(thread_number), std::vector<Share>(threads)};
    for (int i = 0; i < threads; ++i) {
      job.shares[i].next = count * i / threads;
      job.shares[i].end = count * (i + 1) / threads;
    }
    std::bit_cast<Parallel>(parallel)(work, &job, threads, 0);
  };
}

}  // namespace treadle::python
