// The runtime's own kernel, and what it tells about the build.

#include "platform.hpp"

namespace treadle::detail::gpu {
namespace {

struct Flush {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 1;
  static constexpr long long delay_cycles = 500'000;

  const uint4* memory;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    const uint4* word = memory + std::size_t{item.group()} * max_threads + item.thread();
    asm volatile(
        "{ .reg .b32 a, b, c, d; ld.volatile.global.v4.b32 {a, b, c, d}, [%0]; }" ::"l"(word));
    if (item.group() > 0) return;
    for (const long long start = clock64(); clock64() - start < delay_cycles;) __nanosleep(1000);
  }
};

}  // namespace

void flush_and_delay(Queue& queue, const void* memory, std::size_t bytes) {
  const auto groups = static_cast<std::int64_t>(bytes / sizeof(uint4) / Flush::max_threads);
  launch(queue, Flush{static_cast<const uint4*>(memory)}, {.groups = groups});
}

int compiled_architecture() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, entry<Flush>) == cudaSuccess ? attributes.ptxVersion
                                                                         : 0;
}

}  // namespace treadle::detail::gpu
