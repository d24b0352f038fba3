#pragma once

#include <memory>
#include <vector>

#include "core/device.hpp"
#include "cpu/contraction_kernels.hpp"
#include "cpu/kernels.hpp"
#include "cpu/threads.hpp"

namespace treadle::detail::cpu {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const CpuOptions& options);

  void* allocate(std::size_t bytes) const override;
  void release(void* memory) const noexcept override;
  std::shared_ptr<Queue> make_queue(const void* native) const override;
  bool shares_memory_with(const Device&) const override { return true; }
  Packing packing(const ContractionProblem& problem) const override;

  /// Whether a call that moves so many bytes should store past the cache, since its output would
  /// not stay there anyway.
  bool should_stream(std::size_t bytes) const { return bytes > cache_bytes_; }

  const std::int64_t target;  ///< Highway's.
  const MapKernels map;
  const gemm::ContractionKernels contraction;
  const Threads threads;
  const std::int64_t core_cache_bytes;  ///< The second level's.

 private:
  std::size_t cache_bytes_;
};

inline const CpuDevice& device_of(const Planner& planner) {
  return static_cast<const CpuDevice&>(planner.device);
}

/// One for each instruction set of the build, best first.
std::vector<DeviceInfo> devices();

}  // namespace treadle::detail::cpu
