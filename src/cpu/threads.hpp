#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>

#include "math/rounding_up.hpp"
#include "treadle/engine.hpp"

namespace treadle::detail::cpu {

using Task = std::function<void(std::int64_t)>;

/// The CPU engine's threads. The caller works too, and takes over whatever the others have not
/// started, so a thread that the system keeps waiting delays nobody.
class Threads {
 public:
  explicit Threads(const CpuOptions& options);
  ~Threads();
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;

  int count() const { return count_; }

  /// Runs tasks 0 to `tasks` - 1, in the default floating-point environment. Each thread starts
  /// with a run of neighbouring tasks, the same in every call. With `backwards` it takes them from
  /// the end, where a call just before has left their data in its cache.
  template <class F>
  void run(std::int64_t tasks, const F& task, bool backwards = false) const {
    run_tasks(tasks, std::cref(task), backwards);
  }

  /// Calls `visit(i)` for i from 0 to `count` - 1, with `batch` of them in a task.
  template <class F>
  void run_in_batches(std::int64_t count, std::int64_t batch, const F& visit) const {
    run(divide_up(count, batch), [&](std::int64_t task) {
      for (std::int64_t i = task * batch; i < std::min(count, (task + 1) * batch); ++i) visit(i);
    });
  }

 private:
  class Crew;

  void run_tasks(std::int64_t tasks, const Task& task, bool backwards) const;
  Crew& crew() const;

  int count_;
  ParallelFor parallel_for_;
  mutable std::atomic<Crew*> crew_ = nullptr;  // Started by the first call that needs it.
};

}  // namespace treadle::detail::cpu
