#include "treadle/engine.hpp"

#include <dlfcn.h>

#include <charconv>
#include <string>

#include "core/choose.hpp"
#include "core/device.hpp"
#include "core/fail.hpp"
#include "cpu/device.hpp"

namespace treadle {
namespace {

using detail::Driver;
using detail::fail;
using detail::invalid;

/// A GPU engine's library stays loaded. It is found beside this one, through the run path.
const Driver& load(EngineKind kind) {
  const std::string file = detail::text("libtreadle_{}.so", detail::name(kind));
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "treadle_driver") : nullptr;
  if (entry == nullptr) {
    fail(ErrorCode::unavailable, "engine: {} did not load: {}", detail::name(kind), dlerror());
  }
  return *reinterpret_cast<const Driver* (*)()>(entry)();
}

Engine open_gpu(EngineKind kind, std::string_view name, std::string_view suffix) {
  int index = -1;
  if (name != detail::name(kind)) {
    const auto [end, status] = std::from_chars(suffix.data(), suffix.data() + suffix.size(), index);
    if (status != std::errc{} || end != suffix.data() + suffix.size() || index < 0) {
      invalid("engine: name is '{}'; a device's number must follow the colon", name);
    }
  }
  return Engine(load(kind).open(index));
}

void require_kind(EngineKind kind, const Engine& engine) {
  if (engine.kind() != kind) {
    invalid("stream: the engine is {}; it must be a {} engine", engine.name(), detail::name(kind));
  }
}

}  // namespace

Engine::Engine(std::shared_ptr<detail::Device> device) : device_(std::move(device)) {}

Engine Engine::open(std::string_view name) {
  const std::size_t colon = name.find(':');
  const std::string_view kind = name.substr(0, colon);
  const std::string_view suffix = colon == std::string_view::npos ? "" : name.substr(colon + 1);
  if (kind == "cpu") return cpu({.isa = std::string(suffix)});
  if (kind == "sycl") return open_gpu(EngineKind::sycl, name, suffix);
  if (kind == "cuda") return open_gpu(EngineKind::cuda, name, suffix);
  if (name == "best") return best();
  invalid("engine: name is '{}'; it must be cpu, sycl, cuda or best, or a device such as cuda:1",
          name);
}

Engine Engine::cpu(const CpuOptions& options) {
  return Engine(std::make_shared<detail::cpu::CpuDevice>(options));
}

Engine Engine::best() {
  for (const EngineKind kind : {EngineKind::cuda, EngineKind::sycl}) {
    try {
      auto device = load(kind).open(-1);
      if (device->is_gpu) return Engine(std::move(device));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unavailable) throw;
    }
  }
  return cpu();
}

EngineKind Engine::kind() const { return device_->kind; }
const std::string& Engine::name() const { return device_->name; }
const std::string& Engine::description() const { return device_->description; }

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all = detail::cpu::devices();
  for (const EngineKind kind : {EngineKind::sycl, EngineKind::cuda}) {
    try {
      const std::vector<DeviceInfo> found = load(kind).devices();
      all.insert(all.end(), found.begin(), found.end());
    } catch (const Error& error) {
      all.push_back({std::string(detail::name(kind)), false, error.what()});
    }
  }
  return all;
}

Stream::Stream(const Engine& engine) : Stream(engine, engine.device()->make_queue(nullptr)) {}

Stream::Stream(Engine engine, std::shared_ptr<detail::Queue> queue)
    : engine_(std::move(engine)), queue_(std::move(queue)) {}

void Stream::wait() const { queue_->wait(); }

void Stream::copy(void* dst, const void* src, std::size_t bytes) const {
  if (bytes > 0) {
    if (dst == nullptr || src == nullptr) {
      invalid("copy: {} is null; it must point to {} bytes", dst == nullptr ? "dst" : "src", bytes);
    }
    queue_->copy(dst, src, bytes);
  }
  queue_->wait();
}

Buffer::Buffer(const Engine& engine, std::size_t bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  void* memory = bytes <= max_tensor_bytes ? engine.device()->allocate(bytes) : nullptr;
  if (memory == nullptr) {
    fail(ErrorCode::out_of_memory, "buffer: {} has no room for {} bytes", engine.name(), bytes);
  }
  memory_ = {memory, Release{engine.device()}};
}

void Buffer::Release::operator()(void* memory) const noexcept { device->release(memory); }

namespace detail {

Engine adopt_engine(EngineKind kind, const void* native) {
  return Engine(load(kind).adopt(native));
}

Stream adopt_stream(EngineKind kind, const Engine& engine, const void* native) {
  require_kind(kind, engine);
  return {engine, engine.device()->make_queue(native)};
}

const void* native_stream(EngineKind kind, const Stream& stream) {
  require_kind(kind, stream.engine());
  return stream.queue().native();
}

}  // namespace detail
}  // namespace treadle
