// dnnl_sycl.h, for USM.

#include <dlfcn.h>
#include <oneapi/dnnl/dnnl_sycl.h>

#include <string>

#include "call.hpp"
#include "memory.hpp"
#include "status.hpp"
#include "sycl_bridge.hpp"

using namespace treadle;
using namespace treadle::onednn;

namespace {

/// It is found through the run path, and stays loaded.
const SyclBridge& bridge() {
  static const SyclBridge* const loaded = [] {
    void* library = dlopen("libtreadle_dnnl_sycl.so", RTLD_NOW | RTLD_LOCAL);
    void* entry = library != nullptr ? dlsym(library, "treadle_dnnl_sycl_bridge") : nullptr;
    if (entry == nullptr) unimplemented(std::string("the SYCL engine did not load: ") + dlerror());
    return reinterpret_cast<const SyclBridge* (*)()>(entry)();
  }();
  return *loaded;
}

dnnl_engine& sycl_engine(dnnl_engine_t engine) {
  require(at(engine, "engine").engine.kind() == EngineKind::sycl, "the engine is no SYCL engine");
  return *engine;
}

const Stream& sycl_stream(dnnl_stream_t stream) {
  sycl_engine(at(stream, "stream").engine.get());
  return stream->stream;
}

dnnl_engine& with_natives(dnnl_engine_t engine) {
  std::call_once(sycl_engine(engine).sycl_asked, [&] {
    engine->sycl_device = bridge().device_of(engine->service);
    engine->sycl_context = bridge().context_of(engine->service);
  });
  return *engine;
}

}  // namespace

extern "C" {

dnnl_status_t dnnl_sycl_interop_engine_create(dnnl_engine_t* result, const void* device,
                                              const void* context) {
  return guarded([&] {
    require(device != nullptr && context != nullptr, "device or context is null");
    create_engine(result, bridge().make_engine(device, context));
  });
}

dnnl_status_t dnnl_sycl_interop_engine_get_context(dnnl_engine_t engine, void** context) {
  return guarded([&] { at(context, "context") = with_natives(engine).sycl_context.get(); });
}

dnnl_status_t dnnl_sycl_interop_engine_get_device(dnnl_engine_t engine, void** device) {
  return guarded([&] { at(device, "device") = with_natives(engine).sycl_device.get(); });
}

dnnl_status_t dnnl_sycl_interop_memory_create_v2(dnnl_memory_t* result,
                                                 const_dnnl_memory_desc_t desc,
                                                 dnnl_engine_t engine,
                                                 dnnl_sycl_interop_memory_kind_t kind, int count,
                                                 void** handles) {
  const dnnl_status_t status = guarded([&] {
    sycl_engine(engine);
    if (kind != dnnl_sycl_interop_usm) unimplemented("Treadle has no SYCL buffers, only USM");
  });
  if (status != dnnl_success) return status;
  return dnnl_memory_create_v2(result, desc, engine, count, handles);
}

dnnl_status_t dnnl_sycl_interop_memory_create(dnnl_memory_t* result, const_dnnl_memory_desc_t desc,
                                              dnnl_engine_t engine,
                                              dnnl_sycl_interop_memory_kind_t kind, void* handle) {
  return dnnl_sycl_interop_memory_create_v2(result, desc, engine, kind, 1, &handle);
}

dnnl_status_t dnnl_sycl_interop_memory_get_memory_kind(const_dnnl_memory_t memory,
                                                       dnnl_sycl_interop_memory_kind_t* kind) {
  return guarded([&] {
    sycl_engine(at(memory, "memory").engine.get());
    at(kind, "memory_kind") = dnnl_sycl_interop_usm;
  });
}

dnnl_status_t dnnl_sycl_interop_stream_create(dnnl_stream_t* result, dnnl_engine_t engine,
                                              void* queue) {
  return guarded([&] {
    require(queue != nullptr, "queue is null");
    const Engine& opened = sycl_engine(engine).engine;
    create_stream(result, engine, bridge().make_stream(opened, queue));
  });
}

dnnl_status_t dnnl_sycl_interop_stream_get_queue(dnnl_stream_t stream, void** queue) {
  return guarded([&] {
    const Stream& own = sycl_stream(stream);
    std::call_once(stream->sycl_asked, [&] { stream->sycl_queue = bridge().queue_of(own); });
    at(queue, "queue") = stream->sycl_queue.get();
  });
}

dnnl_status_t dnnl_sycl_interop_primitive_execute(const_dnnl_primitive_t primitive,
                                                  dnnl_stream_t stream, int nargs,
                                                  const dnnl_exec_arg_t* args, const void* deps,
                                                  void* return_event) {
  return guarded([&] {
    const Stream& own = sycl_stream(stream);
    if (deps != nullptr) bridge().wait_for(own, deps);
    execute(primitive, stream, nargs, args);
    if (return_event != nullptr) bridge().mark_end(own, return_event);
  });
}

}  // extern "C"
