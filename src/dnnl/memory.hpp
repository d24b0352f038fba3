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
};
