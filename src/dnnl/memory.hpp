#pragma once

#include <cstdint>
#include <memory>

#include "engine.hpp"
#include "memory_desc.hpp"

struct dnnl_memory {
  dnnl_memory_desc desc;
  std::shared_ptr<dnnl_engine> engine{};  ///< Null for a host scalar.
  void* handle = nullptr;
  treadle::Buffer allocated{};
  std::uint64_t scalar = 0;  ///< The bytes of a host scalar, which its handle points to.

  bool uses_own_buffer() const { return handle != nullptr && handle == allocated.data(); }
  /// The most that may lie behind the handle. Of the caller's own buffer nothing is known.
  std::size_t known_bytes() const {
    return engine == nullptr ? desc.bytes() : uses_own_buffer() ? allocated.bytes() : SIZE_MAX;
  }
};
