#pragma once

// For copies whose runs are too short to be stored past the cache one by one.

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "cpu/device.hpp"

namespace treadle::detail::cpu {

/// In bytes. Streaming a shorter run would leave most of its cache lines half written.
inline constexpr std::int64_t long_run = 1024;
inline constexpr std::int64_t staged_bytes = 8192;

/// Visits the largest power of two, up to a cache line, that `width` has room for.
template <int Chunk = cache_line, class Visit>
void with_chunk(std::int64_t width, const Visit& visit) {
  if constexpr (Chunk > 1) {
    if (width < Chunk) return with_chunk<Chunk / 2>(width, visit);
  }
  visit(std::integral_constant<int, Chunk>{});
}

/// For rows of `width` bytes. The last chunk of each overlaps the one before.
template <int Chunk>
void copy_rows(std::byte* to, std::int64_t pitch, const std::byte* from, std::int64_t from_pitch,
               std::int64_t width, std::int64_t rows) {
  const std::int64_t last = width - Chunk;
  if (last == 0) {
#pragma GCC unroll 4
    for (std::int64_t row = 0; row < rows; ++row) {
      if (Chunk >= 16) __builtin_prefetch(from + row * from_pitch + prefetch_distance);
      std::memcpy(to + row * pitch, from + row * from_pitch, Chunk);
    }
    return;
  }
  for (std::int64_t row = 0; row < rows; ++row, to += pitch, from += from_pitch) {
    std::memcpy(to, from, Chunk);
    if constexpr (Chunk == cache_line) {
      for (std::int64_t i = Chunk; i < last; i += Chunk) {
        __builtin_prefetch(from + i + prefetch_distance);
        std::memcpy(to + i, from + i, Chunk);
      }
    }
    __builtin_prefetch(from + prefetch_distance);
    std::memcpy(to + last, from + last, Chunk);
  }
}

/// Has `write(first, count, to)` fill a dense array of records, `each` of them in a task. They have
/// `size` bytes, up to `staged_bytes`. With `streaming`, they are put together in the first-level
/// cache.
template <class Write>
void write_records(const CpuDevice& device, bool streaming, std::byte* dst, std::int64_t size,
                   std::int64_t records, std::int64_t each, const Write& write) {
  const std::int64_t most = staged_bytes / size;
  device.threads.run(divide_up(records, each), [&](std::int64_t task) {
    alignas(cache_line) std::byte tile[staged_bytes];
    const std::int64_t end = std::min(records, (task + 1) * each);
    for (std::int64_t first = task * each; first < end; first += most) {
      const std::int64_t count = std::min(most, end - first);
      write(first, count, streaming ? tile : dst + first * size);
      if (streaming) device.map.stream_copy(dst + first * size, tile, count * size);
    }
    if (streaming) device.map.fence();
  });
}

}  // namespace treadle::detail::cpu
