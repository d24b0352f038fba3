#include "cpu/device.hpp"

#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "core/fail.hpp"
#include "core/late_calls.hpp"
#include "cpu/contraction_plan.hpp"
#include "cpu/lists.hpp"

namespace treadle::detail::cpu {
namespace {

struct Isa {
  std::string_view name;
  std::int64_t target;

  bool is_built() const { return (HWY_TARGETS & target) != 0; }
  bool runs_here() const { return is_built() && (hwy::SupportedTargets() & target) != 0; }
  std::string full_name() const { return text("cpu:{}", name); }
};

constexpr Isa isas[] = {{"avx512", HWY_AVX3}, {"avx2", HWY_AVX2}, {"baseline", HWY_STATIC_TARGET}};

const Isa& choose_isa(const std::string& name) {
  for (const Isa& isa : isas) {
    if (name.empty() ? !isa.runs_here() : isa.name != name) continue;
    if (isa.runs_here()) return isa;
    fail(ErrorCode::unavailable, "engine: this processor lacks {}", name);
  }
  invalid("engine: the instruction set is '{}'; it must be avx512, avx2 or baseline", name);
}

std::string describe(std::int64_t target, int threads) {
  return text("{} thread{}, {}", threads, threads == 1 ? "" : "s", hwy::TargetName(target));
}

/// How much of the third-level cache a call can count on. `sysconf` won't do: on AMD's processors
/// it gives the whole chip's, of which a core reaches only its own complex's.
std::size_t shared_cache_bytes(int threads) {
  // A virtual machine may report a large cache, of which it gets a part.
  constexpr std::size_t most = 32 << 20;
  constexpr int most_in_complex = 16;
  std::size_t kibibytes = most >> 10;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
  return std::min(most, (kibibytes << 10) * divide_up(threads, most_in_complex));
}

class CpuQueue final : public Queue {
 public:
  explicit CpuQueue(const Threads& threads) : threads_(threads) {}

  void start(const Routine& routine, const Call& call, bool, void*) override {
    on_living_thread([&] { routine.run(call); });
  }

  // One long memcpy a thread, so that the C library can choose its way for the size.
  void copy(void* dst, const void* src, std::size_t bytes) override {
    const std::size_t parts = std::clamp<std::size_t>(bytes >> 17, 1, threads_.count());
    threads_.run(static_cast<std::int64_t>(parts), [&](std::size_t part) {
      const std::size_t start = bytes / parts * part;
      std::memcpy(static_cast<char*>(dst) + start, static_cast<const char*>(src) + start,
                  part + 1 == parts ? bytes - start : bytes / parts);
    });
  }

  void wait() override {}

  double time(const std::function<void()>& call) override {
    const auto start = std::chrono::steady_clock::now();
    call();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
        .count();
  }

 private:
  const Threads& threads_;
};

}  // namespace

CpuDevice::CpuDevice(const CpuOptions& options)
    : target(choose_isa(options.isa).target),
      map(map_kernels(target)),
      contraction(gemm::contraction_kernels(target)),
      threads(options),
      core_cache_bytes(std::clamp(sysconf(_SC_LEVEL2_CACHE_SIZE), 256L << 10, 2L << 20)),
      cache_bytes_(options.cache_bytes != 0 ? options.cache_bytes
                                            : shared_cache_bytes(threads.count())) {
  name = choose_isa(options.isa).full_name();
  description = describe(target, threads.count());
  add_lists(lists);
}

void* CpuDevice::allocate(std::size_t bytes) const {
  constexpr std::size_t huge_page = 2 << 20;
  const bool large = bytes >= 2 * huge_page;
  void* memory = nullptr;
  if (posix_memalign(&memory, large ? huge_page : scratch_alignment, bytes) != 0) return nullptr;
  if (large) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

Packing CpuDevice::packing(const ContractionProblem& problem) const {
  return gemm::choose_packing(contraction, problem);
}

void CpuDevice::release(void* memory) const noexcept { std::free(memory); }

std::shared_ptr<Queue> CpuDevice::make_queue(const void*) const {
  return std::make_shared<CpuQueue>(threads);
}

std::vector<DeviceInfo> devices() {
  const int threads = Threads({}).count();
  std::vector<DeviceInfo> all;
  for (const Isa& isa : isas) {
    if (!isa.is_built()) continue;
    all.push_back({isa.full_name(), isa.runs_here(),
                   isa.runs_here() ? describe(isa.target, threads)
                                   : "this processor lacks the instruction set"});
  }
  return all;
}

}  // namespace treadle::detail::cpu
