#pragma once

// Treadle on the caller's own SYCL device, context and queue. Needs the SYCL implementation that
// the `sycl` engine was built with. Tensors are USM pointers of the engine's context.

#include <sycl/sycl.hpp>
#include <utility>
#include <vector>

#include "treadle/engine.hpp"
#include "treadle/plan.hpp"

namespace treadle {

namespace detail {

struct SyclDevice {
  sycl::device device;
  sycl::context context;
};

struct SyclEvents {
  std::vector<sycl::event> after;
  sycl::event done;
};

}  // namespace detail

inline Engine make_engine(const sycl::device& device, const sycl::context& context) {
  const detail::SyclDevice native{device, context};
  return detail::adopt_engine(EngineKind::sycl, &native);
}

/// Wraps a queue of the engine's device and context, in order or not.
inline Stream make_stream(const Engine& engine, const sycl::queue& queue) {
  return detail::adopt_stream(EngineKind::sycl, engine, &queue);
}

inline sycl::queue sycl_queue(const Stream& stream) {
  return *static_cast<const sycl::queue*>(detail::native_stream(EngineKind::sycl, stream));
}

/// Runs a plan after the given events, and returns the event of its end. On an out-of-order
/// queue, these events are all that orders it (and the stream's scratch, if it uses that).
template <class Op>
sycl::event submit(const Plan<Op>& plan, const Stream& stream, const typename Op::Args& args,
                   std::vector<sycl::event> after = {}, Scratch scratch = {}) {
  detail::SyclEvents events{std::move(after), {}};
  detail::Primitive<Op>::run(plan.state(), stream, args, scratch, &events);
  return events.done;
}

}  // namespace treadle
