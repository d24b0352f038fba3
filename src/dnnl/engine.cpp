#include "engine.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "status.hpp"
#include "treadle/error.hpp"

// The objects that this file keeps are never destroyed, since programs use oneDNN from the
// destructors of their own statics.

namespace treadle::onednn {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// 0 leaves the choice to Treadle. OpenMP's list has a count for each level of nesting, and what is
/// no count is ignored.
int requested_threads() {
  constexpr long most = 4096;
  if (!variable("TREADLE_NUM_THREADS").empty()) return 0;
  const long count = std::strtol(variable("OMP_NUM_THREADS").c_str(), nullptr, 10);
  return static_cast<int>(std::clamp(count, 0L, most));
}

std::atomic<dnnl_cpu_isa_t> isa_limit = dnnl_cpu_isa_default;
std::atomic<bool> isa_is_settled = false;

Engine open_cpu() {
  isa_is_settled = true;
  const auto allows = [limit = isa_limit.load()](dnnl_cpu_isa_t isa) {
    return limit == dnnl_cpu_isa_default || (limit & isa) == isa;
  };
  CpuOptions options{.threads = requested_threads()};
  Engine best = Engine::cpu(options);
  if (!allows(dnnl_cpu_isa_avx2)) {
    options.isa = "baseline";
  } else if (!allows(dnnl_cpu_isa_avx512_core) && best.name() == "cpu:avx512") {
    options.isa = "avx2";
  }
  return options.isa.empty() ? best : Engine::cpu(options);
}

/// The devices behind `dnnl_gpu`.
struct Gpus {
  std::vector<Engine> engines;
  std::string why_no_more = "there is no such GPU";

  Gpus() {
    const std::string name = variable("TREADLE_DNNL_GPU");
    try {
      Engine first = Engine::open(name.empty() ? "best" : name);
      if (first.kind() == EngineKind::cpu) return;
      engines.push_back(first);
      if (first.kind() != EngineKind::cuda || name.starts_with("cuda:")) return;
      for (engines.clear();;) {
        engines.push_back(Engine::open("cuda:" + std::to_string(engines.size())));
      }
    } catch (const Error& error) {
      why_no_more = error.what();
    }
  }
};

const Gpus& gpus() {
  static const Gpus& found = *new Gpus;
  return found;
}

struct GpuStreams {
  std::mutex mutex;
  std::vector<const dnnl_stream*> all;
};

GpuStreams& gpu_streams() {
  static GpuStreams& streams = *new GpuStreams;
  return streams;
}

}  // namespace

const Engine& cpu_engine() {
  static const Engine& engine = *new Engine(open_cpu());
  return engine;
}

std::shared_ptr<dnnl_engine> retain(dnnl_engine_t engine) {
  return at(engine, "engine").shared_from_this();
}

void create_engine(dnnl_engine_t* result, const Engine& engine) {
  dnnl_engine_t& handle = at(result, "engine");
  const auto made = std::make_shared<dnnl_engine>(engine);
  made->creators_handle = made;
  handle = made.get();
}

void create_stream(dnnl_stream_t* result, dnnl_engine_t engine, const Stream& stream) {
  dnnl_stream_t& handle = at(result, "stream");
  std::unique_ptr<dnnl_stream> made(new dnnl_stream{retain(engine), stream});
  if (!engine->is_cpu()) {
    const std::lock_guard lock(gpu_streams().mutex);
    gpu_streams().all.push_back(made.get());
  }
  handle = made.release();
}

}  // namespace treadle::onednn

using namespace treadle::onednn;

void dnnl_engine::wait_for_streams() const {
  if (is_cpu()) return;
  std::vector<treadle::Stream> running;
  {
    const std::lock_guard lock(gpu_streams().mutex);
    for (const dnnl_stream* stream : gpu_streams().all) {
      if (stream->engine->shares_memory_with(*this)) running.push_back(stream->stream);
    }
  }
  for (const treadle::Stream& stream : running) stream.wait();
}

extern "C" {

size_t dnnl_engine_get_count(dnnl_engine_kind_t kind) {
  if (kind != dnnl_gpu) return kind == dnnl_cpu ? 1 : 0;
  std::size_t count = 0;
  guarded([&] {
    count = gpus().engines.size();
    if (count == 0) unimplemented(gpus().why_no_more);
  });
  return count;
}

dnnl_status_t dnnl_engine_create(dnnl_engine_t* result, dnnl_engine_kind_t kind, size_t index) {
  return guarded([&] {
    if (kind == dnnl_gpu) {
      if (index >= gpus().engines.size()) invalid(gpus().why_no_more);
      return create_engine(result, gpus().engines[index]);
    }
    require(kind == dnnl_cpu, "kind must be dnnl_cpu or dnnl_gpu");
    require(index == 0, "there is only one CPU engine");
    create_engine(result, cpu_engine());
  });
}

dnnl_status_t dnnl_engine_get_kind(dnnl_engine_t engine, dnnl_engine_kind_t* kind) {
  return guarded([&] { at(kind, "kind") = at(engine, "engine").is_cpu() ? dnnl_cpu : dnnl_gpu; });
}

dnnl_status_t dnnl_engine_destroy(dnnl_engine_t engine) {
  // Moved out first, since the handle is a member of what it may destroy.
  if (engine != nullptr) std::exchange(engine->creators_handle, nullptr);
  return dnnl_success;
}

dnnl_status_t dnnl_stream_create(dnnl_stream_t* result, dnnl_engine_t engine, unsigned flags) {
  return guarded([&] {
    // Running in order is one of the ways to run out of order.
    constexpr unsigned orders = dnnl_stream_in_order | dnnl_stream_out_of_order;
    if ((flags & ~orders) != 0) unimplemented("a stream takes no flags but its order");
    create_stream(result, engine, treadle::Stream(at(engine, "engine").engine));
  });
}

dnnl_status_t dnnl_stream_get_engine(const_dnnl_stream_t stream, dnnl_engine_t* engine) {
  return guarded([&] { at(engine, "engine") = at(stream, "stream").engine.get(); });
}

dnnl_status_t dnnl_stream_wait(dnnl_stream_t stream) {
  return guarded([&] { at(stream, "stream").stream.wait(); });
}

dnnl_status_t dnnl_stream_destroy(dnnl_stream_t stream) {
  const std::unique_ptr<dnnl_stream> owned(stream);
  return guarded([&] {
    if (stream == nullptr || stream->engine->is_cpu()) return;
    {
      const std::lock_guard lock(gpu_streams().mutex);
      std::erase(gpu_streams().all, stream);
    }
    stream->stream.wait();
  });
}

dnnl_status_t dnnl_set_max_cpu_isa(dnnl_cpu_isa_t isa) {
  return guarded([&] {
    require(!isa_is_settled, "the CPU engine is in use already");
    isa_limit = isa;
  });
}

dnnl_cpu_isa_t dnnl_get_effective_cpu_isa() {
  dnnl_cpu_isa_t isa = dnnl_cpu_isa_default;
  guarded([&] {
    if (cpu_engine().name() == "cpu:avx512") isa = dnnl_cpu_isa_avx512_core;
    if (cpu_engine().name() == "cpu:avx2") isa = dnnl_cpu_isa_avx2;
  });
  return isa;
}

}  // extern "C"
