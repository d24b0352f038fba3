// The cuda engine: devices and streams.

#include "gpu/cuda/runtime.hpp"

#include <cuda_runtime_api.h>

#include <array>
#include <limits>

#include "core/fail.hpp"
#include "gpu/cuda/device.hpp"
#include "gpu/lists.hpp"
#include "gpu/nvidia_facts.hpp"

namespace treadle::detail::gpu {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail(status == cudaErrorMemoryAllocation ? ErrorCode::out_of_memory : ErrorCode::device,
       "cuda: {} failed: {}", doing, cudaGetErrorString(status));
}

namespace {

class Event {
 public:
  Event() { check(cudaEventCreate(&event_), "making an event"); }
  ~Event() { cudaEventDestroy(event_); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  operator cudaEvent_t() const { return event_; }

 private:
  cudaEvent_t event_ = nullptr;
};

class CudaDevice final : public NvidiaDevice {
 public:
  explicit CudaDevice(int number);
  explicit CudaDevice(const NvidiaFacts& given) { set_up(given); }

  void* allocate(std::size_t bytes) const override {
    const OnDevice current(index);
    const OutsideCapture relaxed;
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status != cudaErrorMemoryAllocation) check(status, "allocating");
    cudaGetLastError();
    return memory;
  }

  void release(void* memory) const noexcept override {
    const OnDevice current(index);
    const OutsideCapture relaxed;
    cudaFree(memory);
  }

  std::shared_ptr<Queue> make_queue(const void* native) const override;

  /// Tensor cores take every type along its terms, and only some along its lines.
  Packing packing(const ContractionProblem& problem) const override {
    const DType type = problem.desc(problem.b.slot).dtype();
    const bool takes =
        tensor::operands_of(problem.desc(problem.a.slot).dtype(), type, problem.math).has_value();
    return {.terms = takes && !problem.is_depthwise() ? tensor::unit_bytes / size_of(type) : 1};
  }

  bool shares_memory_with(const Device& other) const override {
    return static_cast<const CudaDevice&>(other).index == index;
  }

  std::size_t cache_bytes = 0;
  /// Whether a launch can overlap the end of the kernel before it.
  bool overlaps_launches = false;

 private:
  void set_up(const NvidiaFacts& given) {
    kind = EngineKind::cuda;
    is_gpu = true;
    name = text("cuda:{}", index);
    add_nvidia_lists(lists);  // Of two lists of one kind, the first holds.
    add_lists(lists);
    facts = given.common;
    tensor_facts = given.tensor;
  }
};

class CudaQueue final : public Queue {
 public:
  CudaQueue(const CudaDevice& device, const cudaStream_t* callers)
      : device_(device), owned_(callers == nullptr) {
    const OnDevice current(device.index);
    if (owned_) {
      check(cudaStreamCreate(&stream_), "making a stream");
    } else {
      stream_ = *callers;
    }
  }

  ~CudaQueue() override {
    const OnDevice current(device_.index);
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusActive;
    if (!scratch.empty()) cudaStreamIsCapturing(stream_, &capture);
    if (capture == cudaStreamCaptureStatusNone) cudaStreamSynchronize(stream_);  // For the scratch.
    if (owned_) cudaStreamDestroy(stream_);
    if (flush_memory_ != nullptr) device_.release(flush_memory_);
  }

  void start(const Routine& routine, const Call& call, bool, void*) override {
    const OnDevice current(device_.index);
    routine.run(call);
  }

  void copy(void* dst, const void* src, std::size_t bytes) override {
    const OnDevice current(device_.index);
    check(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDefault, stream_), "a copy");
  }

  void wait() override {
    const OnDevice current(device_.index);
    check(cudaStreamSynchronize(stream_), "the stream's work");
  }

  const void* native() const override { return static_cast<const void*>(&stream_); }

  double time(const std::function<void()>& call) override {
    const OnDevice current(device_.index);
    const std::size_t flush_bytes = 3 * device_.cache_bytes;
    if (flush_memory_ == nullptr) check(cudaMalloc(&flush_memory_, flush_bytes), "allocating");
    const Event start;
    const Event end;
    flush_and_delay(*this, flush_memory_, flush_bytes);
    check(cudaEventRecord(start, stream_), "recording an event");
    call();
    check(cudaEventRecord(end, stream_), "recording an event");
    wait();
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start, end), "reading the time");
    return 1e3 * milliseconds;
  }

  void launch(const void* function, const void* parameter, const Grid& grid) const {
    if (grid.groups > std::numeric_limits<int>::max()) {
      fail(ErrorCode::limit_exceeded, "cuda: {} work-groups; the limit is 2^31 - 1", grid.groups);
    }
    std::array<cudaLaunchAttribute, 2> attributes{};
    unsigned count = 0;
    if (device_.overlaps_launches) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (grid.cluster > 1) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
    }
    const cudaLaunchConfig_t config{dim3(grid.groups), dim3(grid.threads), grid.local_bytes,
                                    stream_,           attributes.data(),  count};
    void* parameters[] = {const_cast<void*>(parameter)};
    check(cudaLaunchKernelExC(&config, function, parameters), "a launch");
  }

 private:
  const CudaDevice& device_;
  const bool owned_;
  cudaStream_t stream_ = nullptr;
  void* flush_memory_ = nullptr;
};

int device_count() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) {
    cudaGetLastError();
    fail(ErrorCode::unavailable, "engine: cuda found no device: {}", cudaGetErrorString(status));
  }
  return count;
}

CudaDevice::CudaDevice(int number) {
  index = number;
  if (const int count = device_count(); index >= count) {
    fail(ErrorCode::unavailable, "engine: the device is cuda:{}; there are only {}", index, count);
  }
  cudaDeviceProp device{};
  check(cudaGetDeviceProperties(&device, index), "reading the device's properties");
  if (device.major < 8) {
    fail(ErrorCode::unavailable, "engine: cuda:{} is sm_{}{}; it must be sm_80 or later", index,
         device.major, device.minor);
  }
  // Code that the driver compiles from PTX for an older target lacks the newer instructions.
  const OnDevice current(index);
  const bool hopper = device.major >= 9 && compiled_architecture() >= 90;
  description = text("{}, sm_{}{}, {} GiB", std::string_view(device.name), device.major,
                     device.minor, device.totalGlobalMem >> 30);
  set_up({{.multiprocessors = device.multiProcessorCount,
           .max_threads = device.maxThreadsPerBlock,
           .local_bytes = device.sharedMemPerBlock,
           .has_f64 = true,
           .max_cluster = hopper && device.clusterLaunch != 0 ? 8 : 1},
          {.multiprocessors = device.multiProcessorCount,
           .local_bytes = static_cast<int>(device.sharedMemPerBlockOptin),
           .has_wgmma = hopper && device.major == 9}});
  cache_bytes = device.l2CacheSize;
  overlaps_launches = hopper;
}

std::shared_ptr<Queue> CudaDevice::make_queue(const void* native) const {
  return std::make_shared<CudaQueue>(*this, static_cast<const cudaStream_t*>(native));
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all;
  for (int index = 0, count = device_count(); index < count; ++index) {
    try {
      all.push_back({text("cuda:{}", index), true, CudaDevice(index).description});
    } catch (const Error& error) {
      all.push_back({text("cuda:{}", index), false, error.what()});
    }
  }
  return all;
}

std::shared_ptr<Device> open(int index) { return std::make_shared<CudaDevice>(std::max(index, 0)); }

std::shared_ptr<Device> adopt(const void* facts) {
  return std::make_shared<CudaDevice>(*static_cast<const NvidiaFacts*>(facts));
}

}  // namespace

void launch_entry(Queue& queue, const void* function, const void* parameter, const Grid& grid) {
  static_cast<CudaQueue&>(queue).launch(function, parameter, grid);
}

void allow_all_local_memory(const void* function, const tensor::Facts& facts) {
  check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             facts.local_bytes),
        "raising a kernel's local memory");
}

extern "C" TREADLE_API const Driver* treadle_driver() {
  static constexpr Driver driver{devices, open, adopt};
  return &driver;
}

}  // namespace treadle::detail::gpu
