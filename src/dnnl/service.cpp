// Settings of the whole library. Treadle generates no code and its plans are cheap, so those about
// oneDNN's JIT and its cache change nothing.

#include <oneapi/dnnl/dnnl.h>

#include <atomic>

#include "status.hpp"

using namespace treadle::onednn;

namespace {

std::atomic<int> cache_capacity = 0;
std::atomic<dnnl_cpu_isa_hints_t> isa_hints = dnnl_cpu_isa_no_hints;

void refuse_jit(bool is_wanted) {
  if (is_wanted) unimplemented("Treadle generates no code that it could dump or profile");
}

}  // namespace

extern "C" {

// The version is that of the headers. The hash tells the two libraries apart.
const dnnl_version_t* dnnl_version() {
  static constexpr dnnl_version_t version{DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR,
                                          DNNL_VERSION_PATCH, "treadle-" TREADLE_VERSION,
                                          DNNL_CPU_RUNTIME,   DNNL_GPU_RUNTIME};
  return &version;
}

dnnl_status_t dnnl_set_verbose(int level) {
  return guarded([&] {
    require(level >= 0 && level <= 2, "level must be 0, 1 or 2");
    set_verbose(level > 0);
  });
}

dnnl_status_t dnnl_verbose_profiling_enabled(int* enabled) {
  return guarded([&] { at(enabled, "enabled") = 0; });
}

dnnl_status_t dnnl_get_primitive_cache_capacity(int* capacity) {
  return guarded([&] { at(capacity, "capacity") = cache_capacity; });
}

dnnl_status_t dnnl_set_primitive_cache_capacity(int capacity) {
  return guarded([&] {
    require(capacity >= 0, "capacity is negative");
    cache_capacity = capacity;
  });
}

dnnl_status_t dnnl_set_cpu_isa_hints(dnnl_cpu_isa_hints_t hints) {
  isa_hints = hints;
  return dnnl_success;
}

dnnl_cpu_isa_hints_t dnnl_get_cpu_isa_hints() { return isa_hints; }

dnnl_status_t dnnl_set_jit_dump(int enable) {
  return guarded([&] { refuse_jit(enable != 0); });
}

dnnl_status_t dnnl_set_jit_profiling_flags(unsigned flags) {
  return guarded([&] { refuse_jit(flags != DNNL_JIT_PROFILE_NONE); });
}

dnnl_status_t dnnl_set_jit_profiling_jitdumpdir(const char* folder) {
  return guarded([&] { refuse_jit(folder != nullptr); });
}

}  // extern "C"
