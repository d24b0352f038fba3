// The sycl engine's devices.

#include <algorithm>
#include <unordered_map>

#include "core/fail.hpp"
#include "gpu/kernels/gpu.hpp"
#include "gpu/lists.hpp"
#include "gpu/sycl/queue.hpp"
#include "treadle/sycl.hpp"

namespace treadle::detail::gpu {
namespace {

std::vector<sycl::device> all_devices() {
  std::vector<sycl::device> found;
  reporting_errors([&] { found = sycl::device::get_devices(); });
  if (found.empty()) fail(ErrorCode::unavailable, "engine: sycl found no device");
  return found;
}

std::string describe(const sycl::device& device) {
  return text("{}, {}", device.get_info<sycl::info::device::name>(),
              device.get_platform().get_info<sycl::info::platform::name>());
}

/// Null if the kernels can run on it.
const char* obstacle(const sycl::device& device) {
  if (!device.has(sycl::aspect::usm_device_allocations)) return "it has no USM allocations";
  if (device.get_info<sycl::info::device::max_work_group_size>() < usual_threads) {
    return "its work-groups are smaller than 256";
  }
  return nullptr;
}

class Accelerator final : public GpuDevice {
 public:
  Accelerator(const sycl::device& device, sycl::context context)
      : device_(device), context_(std::move(context)) {
    const std::vector<sycl::device> all = all_devices();
    const auto place = std::ranges::find(all, device);
    kind = EngineKind::sycl;
    is_gpu = device.is_gpu();
    name = place != all.end() ? text("sycl:{}", place - all.begin()) : "sycl";
    description = describe(device);
    if (const char* reason = obstacle(device)) {
      fail(ErrorCode::unavailable, "engine: {} ({}) can't be used: {}", name, description, reason);
    }
    add_lists(lists);
    namespace info = sycl::info::device;
    // What an NVIDIA GPU offers beyond 48 KiB comes out of its cache, and planning counts on that.
    const std::size_t local_bytes = std::min<std::size_t>(device.get_info<info::local_mem_size>(),
                                                          is_nvidia(device) ? 48 << 10 : SIZE_MAX);
    facts = {.multiprocessors = static_cast<int>(device.get_info<info::max_compute_units>()),
             .max_threads = static_cast<int>(device.get_info<info::max_work_group_size>()),
             .local_bytes = local_bytes,
             .has_f64 = device.has(sycl::aspect::fp64)};
  }

  void* allocate(std::size_t bytes) const override {
    void* memory = nullptr;
    reporting_errors(
        [&] { memory = sycl::aligned_alloc_device(scratch_alignment, bytes, device_, context_); });
    return memory;
  }

  void release(void* memory) const noexcept override { sycl::free(memory, context_); }

  std::shared_ptr<Queue> make_queue(const void* native) const override {
    if (const auto* queue = static_cast<const sycl::queue*>(native)) {
      if (queue->get_device() != device_ || queue->get_context() != context_) {
        invalid("stream: the queue is of another device or context; it must be of {}'s", name);
      }
      return std::make_shared<SyclQueue>(*queue);
    }
    const auto rethrow = [](const sycl::exception_list& errors) {
      for (const std::exception_ptr& error : errors) std::rethrow_exception(error);
    };
    std::shared_ptr<Queue> made;
    reporting_errors([&] {
      made = std::make_shared<SyclQueue>(
          sycl::queue(context_, device_, rethrow, sycl::property::queue::in_order()));
    });
    return made;
  }

  bool shares_memory_with(const Device& other) const override {
    const auto& sibling = static_cast<const Accelerator&>(other);
    return sibling.device_ == device_ && sibling.context_ == context_;
  }

 private:
  sycl::device device_;
  sycl::context context_;
};

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all;
  for (const sycl::device& device : all_devices()) {
    const char* reason = obstacle(device);
    all.push_back({text("sycl:{}", all.size()), reason == nullptr,
                   describe(device) + (reason != nullptr ? text(": {}", reason) : "")});
  }
  return all;
}

std::shared_ptr<Device> adopt(const void* native) {
  const auto& [device, context] = *static_cast<const SyclDevice*>(native);
  std::shared_ptr<Device> made;
  reporting_errors([&] { made = std::make_shared<Accelerator>(device, context); });
  return made;
}

/// One context for all engines on a device: the one that a plain queue gets, which in DPC++ is
/// every such queue's, so that the caller's USM pointers are valid in it.
sycl::context context_of(const sycl::device& device) {
  static std::mutex mutex;
  // Never destroyed, since the SYCL runtime may have shut down by then.
  static auto& contexts = *new std::unordered_map<sycl::device, sycl::context>;
  const std::lock_guard lock(mutex);
  return contexts.try_emplace(device, sycl::queue(device).get_context()).first->second;
}

std::shared_ptr<Device> open(int index) {
  const std::vector<sycl::device> all = all_devices();
  if (index >= std::ssize(all)) {
    fail(ErrorCode::unavailable, "engine: the device is sycl:{}; there are only {}", index,
         all.size());
  }
  const auto gpu = std::ranges::find_if(all, [](const sycl::device& d) { return d.is_gpu(); });
  const sycl::device& device = index >= 0 ? all[index] : gpu != all.end() ? *gpu : all[0];
  std::shared_ptr<Device> made;
  reporting_errors([&] { made = std::make_shared<Accelerator>(device, context_of(device)); });
  return made;
}

}  // namespace

extern "C" TREADLE_API const Driver* treadle_driver() {
  static constexpr Driver driver{devices, open, adopt};
  return &driver;
}

}  // namespace treadle::detail::gpu
