#include "memory.hpp"

#include <cstring>

#include "status.hpp"

namespace treadle::onednn {
namespace {

/// What the library allocates for a descriptor.
std::size_t room_for(const dnnl_memory_desc& desc) {
  return desc.bytes() > 0 ? desc.offset_bytes() + desc.bytes() : 0;
}

/// What mapping copies. A sub-memory's nominal size may reach past the end of its parent.
std::size_t extent(const dnnl_memory& memory) {
  return memory.uses_own_buffer() ? memory.allocated.bytes() : memory.desc.reach();
}

void create(dnnl_memory_t* result, const dnnl_memory_desc* desc, dnnl_engine_t engine,
            void* handle) {
  dnnl_memory memory{desc != nullptr ? *desc : no_desc, retain(engine), handle};
  require(memory.desc.rank == 0 || memory.desc.kind == dnnl_blocked,
          "a memory's descriptor must have a layout");
  require(!memory.desc.has_runtime_values(), "a memory's sizes and strides must be known");
  if (handle == DNNL_MEMORY_ALLOCATE) {  // NOLINT(performance-no-int-to-ptr)
    memory.allocated = Buffer(engine->engine, room_for(memory.desc));
    memory.handle = memory.allocated.data();
  }
  hand_over(result, std::move(memory));
}

/// For the calls that a host scalar doesn't take.
template <class Memory>
Memory& on_engine(Memory* memory, int index) {
  require(at(memory, "memory").engine != nullptr, "the memory is a host scalar");
  require(index == 0, "a dense tensor has only the index 0");
  return *memory;
}

template <class Memory>
Memory& host_scalar(Memory* memory) {
  require(at(memory, "memory").engine == nullptr, "the memory is no host scalar");
  return *memory;
}

/// A GPU's memory is mapped as a copy, which unmapping writes back.
void* map(const dnnl_memory& memory) {
  const dnnl_engine& engine = *memory.engine;
  const std::size_t bytes = extent(memory);
  if (memory.handle == nullptr || bytes == 0) return nullptr;
  if (engine.is_cpu()) return memory.handle;
  auto copy = std::make_unique_for_overwrite<std::byte[]>(room_for(memory.desc));
  engine.wait_for_streams();
  engine.service.copy(copy.get(), memory.handle, bytes);
  return copy.release();
}

void unmap(const dnnl_memory& memory, void* mapped) {
  if (memory.engine->is_cpu() || mapped == nullptr) return;
  const std::unique_ptr<std::byte[]> copy(static_cast<std::byte*>(mapped));
  memory.engine->service.copy(memory.handle, copy.get(), extent(memory));
}

}  // namespace
}  // namespace treadle::onednn

using namespace treadle::onednn;

extern "C" {

dnnl_status_t dnnl_memory_create(dnnl_memory_t* result, const_dnnl_memory_desc_t desc,
                                 dnnl_engine_t engine, void* handle) {
  return guarded([&] { create(result, desc, engine, handle); });
}

dnnl_status_t dnnl_memory_create_v2(dnnl_memory_t* result, const_dnnl_memory_desc_t desc,
                                    dnnl_engine_t engine, int count, void** handles) {
  return guarded([&] {
    require(count == 1, "a dense tensor has one handle");
    create(result, desc, engine, at(handles, "handles"));
  });
}

dnnl_status_t dnnl_memory_create_host_scalar(dnnl_memory_t* result, const_dnnl_memory_desc_t desc,
                                             void* value) {
  return guarded([&] {
    require(at(desc, "memory_desc").kind == dnnl_format_kind_host_scalar,
            "the descriptor is no host scalar's");
    require(value != nullptr, "scalar_ptr is null");
    hand_over(result, dnnl_memory{*desc});
    dnnl_memory& memory = **result;
    memory.handle = std::memcpy(&memory.scalar, value, desc->bytes());
  });
}

dnnl_status_t dnnl_memory_destroy(dnnl_memory_t memory) {
  const std::unique_ptr<dnnl_memory> owned(memory);
  return guarded([&] {
    if (memory != nullptr && memory->allocated.bytes() > 0) memory->engine->wait_for_streams();
  });
}

dnnl_status_t dnnl_memory_get_memory_desc(const_dnnl_memory_t memory,
                                          const_dnnl_memory_desc_t* desc) {
  return guarded([&] { at(desc, "memory_desc") = &at(memory, "memory").desc; });
}

dnnl_status_t dnnl_memory_get_engine(const_dnnl_memory_t memory, dnnl_engine_t* engine) {
  return guarded([&] { at(engine, "engine") = at(memory, "memory").engine.get(); });
}

dnnl_status_t dnnl_memory_get_data_handle_v2(const_dnnl_memory_t memory, void** handle, int index) {
  return guarded([&] {
    at(handle, "handle") = memory != nullptr ? on_engine(memory, index).handle : nullptr;
  });
}

dnnl_status_t dnnl_memory_set_data_handle_v2(dnnl_memory_t memory, void* handle, int index) {
  return guarded([&] { on_engine(memory, index).handle = handle; });
}

dnnl_status_t dnnl_memory_map_data_v2(const_dnnl_memory_t memory, void** mapped, int index) {
  return guarded([&] {
    void*& result = at(mapped, "mapped_ptr");
    result = map(on_engine(memory, index));
  });
}

dnnl_status_t dnnl_memory_unmap_data_v2(const_dnnl_memory_t memory, void* mapped, int index) {
  return guarded([&] { unmap(on_engine(memory, index), mapped); });
}

dnnl_status_t dnnl_memory_get_data_handle(const_dnnl_memory_t memory, void** handle) {
  return dnnl_memory_get_data_handle_v2(memory, handle, 0);
}

dnnl_status_t dnnl_memory_set_data_handle(dnnl_memory_t memory, void* handle) {
  return dnnl_memory_set_data_handle_v2(memory, handle, 0);
}

dnnl_status_t dnnl_memory_map_data(const_dnnl_memory_t memory, void** mapped) {
  return dnnl_memory_map_data_v2(memory, mapped, 0);
}

dnnl_status_t dnnl_memory_unmap_data(const_dnnl_memory_t memory, void* mapped) {
  return dnnl_memory_unmap_data_v2(memory, mapped, 0);
}

dnnl_status_t dnnl_memory_get_host_scalar_value(const_dnnl_memory_t memory, void* value) {
  return guarded([&] {
    require(value != nullptr, "value is null");
    const dnnl_memory& scalar = host_scalar(memory);
    std::memcpy(value, scalar.handle, scalar.desc.bytes());
  });
}

dnnl_status_t dnnl_memory_set_host_scalar_value(dnnl_memory_t memory, const void* value) {
  return guarded([&] {
    require(value != nullptr, "value is null");
    const dnnl_memory& scalar = host_scalar(memory);
    std::memcpy(scalar.handle, value, scalar.desc.bytes());
  });
}

}  // extern "C"
