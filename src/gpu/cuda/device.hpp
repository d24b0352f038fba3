#pragma once

// What NVIDIA-only entries know of the cuda engine.

#include <cuda_runtime_api.h>

#include "gpu/kernels/gpu.hpp"
#include "gpu/tensor_cores.hpp"

namespace treadle::detail::gpu {

/// Throws an `Error` unless `status` is a success.
void check(cudaError_t status, const char* doing);

/// Makes a device the thread's current one, for as long as it lives.
class OnDevice {
 public:
  explicit OnDevice(int index) : index_(index) {
    cudaGetDevice(&callers_);
    if (callers_ != index_) cudaSetDevice(index_);
  }
  ~OnDevice() {
    if (callers_ != index_) cudaSetDevice(callers_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int index_;
  int callers_ = 0;
};

/// Lets the thread allocate and free while a stream is being captured.
class OutsideCapture {
 public:
  OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~OutsideCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

class NvidiaDevice : public GpuDevice {
 public:
  int index = 0;
  tensor::Facts tensor_facts;
};

inline const NvidiaDevice& nvidia_device(const Planner& planner) {
  return static_cast<const NvidiaDevice&>(planner.device);
}

inline cudaStream_t stream_of(const Queue& queue) {
  return *static_cast<const cudaStream_t*>(queue.native());
}

/// Lets a kernel have all the local memory of the current device, which a launch otherwise lacks.
/// It also gives a new thread the device's context, which the driver's own functions need.
void allow_all_local_memory(const void* function, const tensor::Facts& facts);

/// The lists of contractions, with NVIDIA's entries ahead of the portable ones.
void add_nvidia_lists(Lists& lists);

}  // namespace treadle::detail::gpu
