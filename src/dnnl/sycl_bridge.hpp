#pragma once

// What needs SYCL's headers is in a library of its own, libtreadle_dnnl_sycl.so, so that libdnnl
// loads without SYCL's runtime. Each `void*` here points to the SYCL object that its name says.

#include <memory>

#include "treadle/engine.hpp"

namespace treadle::onednn {

struct SyclBridge {
  Engine (*make_engine)(const void* device, const void* context);
  Stream (*make_stream)(const Engine& engine, const void* queue);
  std::shared_ptr<void> (*queue_of)(const Stream& stream);
  std::shared_ptr<void> (*device_of)(const Stream& stream);
  std::shared_ptr<void> (*context_of)(const Stream& stream);
  /// Holds the stream's later work back until a std::vector of events has finished.
  void (*wait_for)(const Stream& stream, const void* events);
  /// Sets an event to the end of the stream's work so far.
  void (*mark_end)(const Stream& stream, void* event);
};

}  // namespace treadle::onednn
