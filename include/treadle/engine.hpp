#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "treadle/export.hpp"

namespace treadle {

namespace detail {
class Device;
class Queue;
}  // namespace detail

enum class EngineKind : std::uint8_t { cpu, sycl, cuda };

/// Runs `task(0)` to `task(count - 1)`, in any order and on any threads, and returns when all
/// have finished.
using ParallelFor =
    std::function<void(std::int64_t count, const std::function<void(std::int64_t)>& task)>;

struct CpuOptions {
  /// 0: TREADLE_NUM_THREADS if it is set, else as many as the affinity mask has processors.
  int threads = 0;
  /// An instruction set that `devices()` lists, such as "avx2". Empty: the best one.
  std::string isa{};
  /// The caller's own threads, in place of Treadle's.
  ParallelFor parallel_for{};
  /// How much of the last-level cache a call can count on. Larger calls store past the cache.
  /// 0: the processor's, up to 32 MiB.
  std::size_t cache_bytes = 0;
};

/// A device and its implementations. Copies share one engine, which lives as long as anything
/// made from it. Two engines opened on the same device accept each other's streams and memory.
class TREADLE_API Engine {
 public:
  /// "cpu", "cpu:avx2", "sycl", "sycl:1", "cuda", "cuda:1", or "best".
  static Engine open(std::string_view name);
  static Engine cpu(const CpuOptions& options = {});
  /// The first that is there of: a CUDA GPU, a SYCL GPU, the CPU.
  static Engine best();

  EngineKind kind() const;
  /// The full name, as `open` takes it: "cuda:0".
  const std::string& name() const;
  /// The hardware, in words.
  const std::string& description() const;

  explicit Engine(std::shared_ptr<detail::Device> device);
  const std::shared_ptr<detail::Device>& device() const { return device_; }

 private:
  std::shared_ptr<detail::Device> device_;
};

struct DeviceInfo {
  std::string name;  ///< As `Engine::open` takes it.
  bool available = false;
  std::string description;  ///< The hardware, or why the engine did not load.
};

/// Every device of every engine, and a row for each engine that has none.
TREADLE_API std::vector<DeviceInfo> devices();

/// Runs calls in the order they are made, and owns their scratch. On the CPU a call has finished
/// when it returns. Copies share one stream, and any thread may use it.
class TREADLE_API Stream {
 public:
  explicit Stream(const Engine& engine);

  const Engine& engine() const { return engine_; }

  /// Returns when all calls so far have finished, and throws a device's error.
  void wait() const;

  /// Copies between any two of the host's and this engine's memory, after all calls so far.
  /// It has finished when it returns.
  void copy(void* dst, const void* src, std::size_t bytes) const;

  Stream(Engine engine, std::shared_ptr<detail::Queue> queue);
  detail::Queue& queue() const { return *queue_; }

 private:
  Engine engine_;
  std::shared_ptr<detail::Queue> queue_;
};

/// Uninitialised memory on an engine. Calls take plain pointers, so the caller's own memory
/// serves as well. Keep a buffer until the calls that use it have finished.
class TREADLE_API Buffer {
 public:
  Buffer() = default;
  Buffer(const Engine& engine, std::size_t bytes);

  void* data() const { return memory_.get(); }
  template <class T>
  T* data() const {
    return static_cast<T*>(data());
  }
  std::size_t bytes() const { return memory_ ? bytes_ : 0; }

 private:
  struct TREADLE_API Release {
    std::shared_ptr<detail::Device> device;
    void operator()(void* memory) const noexcept;
  };
  std::unique_ptr<void, Release> memory_;
  std::size_t bytes_ = 0;
};

namespace detail {
/// For <treadle/sycl.hpp> and <treadle/cuda.hpp>, which know what `native` points to.
TREADLE_API Engine adopt_engine(EngineKind kind, const void* native);
TREADLE_API Stream adopt_stream(EngineKind kind, const Engine& engine, const void* native);
TREADLE_API const void* native_stream(EngineKind kind, const Stream& stream);
}  // namespace detail

}  // namespace treadle
