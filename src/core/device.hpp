#pragma once

// What an engine implements. The GPU engines are libraries of their own, loaded at run time.

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "core/implementation.hpp"
#include "treadle/engine.hpp"

namespace treadle::detail {

class Queue;
struct ContractionProblem;

/// A layout of a product's second factor: panels of so many columns, in which each column's terms
/// lie together in runs of so many. With no columns it is plain, and what is contiguous is the
/// terms if they have runs, and else the columns.
struct Packing {
  int columns = 0;
  int terms = 1;
  friend bool operator==(const Packing&, const Packing&) = default;
};

class Device {
 public:
  virtual ~Device() = default;

  /// Null if there is no room.
  virtual void* allocate(std::size_t bytes) const = 0;
  virtual void release(void* memory) const noexcept = 0;
  /// `native` is null, or points to the caller's own stream or queue.
  virtual std::shared_ptr<Queue> make_queue(const void* native) const = 0;
  /// Whether a plan for this device can run on a stream of `other`, which is of the same kind.
  virtual bool shares_memory_with(const Device& other) const = 0;
  /// How this device's kernels like weights whose layout the caller leaves open.
  virtual Packing packing(const ContractionProblem& /*problem*/) const { return {}; }

  EngineKind kind = EngineKind::cpu;
  std::string name;
  std::string description;
  bool is_gpu = false;
  Lists lists;
};

class Queue {
 public:
  virtual ~Queue() = default;

  /// Starts a routine. `events` is null unless the queue is SYCL's.
  virtual void start(const Routine& routine, const Call& call, bool /*own_scratch*/,
                     void* /*events*/) {
    routine.run(call);
  }
  /// Starts a copy between any two of the host's and the device's memory.
  virtual void copy(void* dst, const void* src, std::size_t bytes) = 0;
  virtual void wait() = 0;
  virtual const void* native() const { return nullptr; }

  /// For benchmarks: the microseconds that the work started by `call` takes. A GPU flushes its
  /// cache first, and keeps the host's time out.
  virtual double time(const std::function<void()>& call) = 0;

  /// Held while a call that uses the stream's scratch is started.
  std::mutex scratch_mutex;
  /// The last is in use. Outgrown ones live on, for work in flight and for captured graphs.
  std::vector<Buffer> scratch;
};

/// What a GPU engine's library returns from its one exported function, `treadle_driver`.
struct Driver {
  /// Throws `Error` if there is none, with the reason.
  std::vector<DeviceInfo> (*devices)();
  /// A negative index asks for the best device.
  std::shared_ptr<Device> (*open)(int index);
  std::shared_ptr<Device> (*adopt)(const void* native);
};

}  // namespace treadle::detail
