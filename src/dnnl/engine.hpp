#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <memory>
#include <mutex>

#include "treadle/engine.hpp"

/// It lives as long as its creator's handle, or anything that was made from it.
struct dnnl_engine : std::enable_shared_from_this<dnnl_engine> {
  explicit dnnl_engine(const treadle::Engine& opened) : engine(opened), service(opened) {}

  bool is_cpu() const { return engine.kind() == treadle::EngineKind::cpu; }
  bool shares_memory_with(const dnnl_engine& other) const {
    return this == &other || engine.name() == other.engine.name();
  }
  /// Waits for every stream of this device, which the caller may have left running.
  void wait_for_streams() const;

  treadle::Engine engine;
  treadle::Stream service;  ///< For the copies that the API makes without a stream.
  std::shared_ptr<dnnl_engine> creators_handle;

  // dnnl_sycl.h returns pointers to a `sycl::device` and a `sycl::context`, so they are kept.
  std::once_flag sycl_asked;
  std::shared_ptr<void> sycl_device;
  std::shared_ptr<void> sycl_context;
};

struct dnnl_stream {
  std::shared_ptr<dnnl_engine> engine;
  treadle::Stream stream;

  std::once_flag sycl_asked{};
  std::shared_ptr<void> sycl_queue{};
};

namespace treadle::onednn {

/// All of oneDNN's CPU engines are this one, so that they share its threads.
const Engine& cpu_engine();

/// The engine behind a handle that must not be null.
std::shared_ptr<dnnl_engine> retain(dnnl_engine_t engine);

void create_engine(dnnl_engine_t* result, const Engine& engine);
void create_stream(dnnl_stream_t* result, dnnl_engine_t engine, const Stream& stream);

}  // namespace treadle::onednn
