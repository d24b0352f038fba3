#include "../sycl_bridge.hpp"
#include "treadle/sycl.hpp"

extern "C" TREADLE_API const treadle::onednn::SyclBridge* treadle_dnnl_sycl_bridge() {
  using treadle::Stream;
  using treadle::sycl_queue;
  using Held = std::shared_ptr<void>;
  static constexpr treadle::onednn::SyclBridge bridge{
      .make_engine =
          [](const void* device, const void* context) {
            return treadle::make_engine(*static_cast<const sycl::device*>(device),
                                        *static_cast<const sycl::context*>(context));
          },
      .make_stream =
          [](const treadle::Engine& engine, const void* queue) {
            return treadle::make_stream(engine, *static_cast<const sycl::queue*>(queue));
          },
      .queue_of = [](const Stream& stream) -> Held {
        return std::make_shared<sycl::queue>(sycl_queue(stream));
      },
      .device_of = [](const Stream& stream) -> Held {
        return std::make_shared<sycl::device>(sycl_queue(stream).get_device());
      },
      .context_of = [](const Stream& stream) -> Held {
        return std::make_shared<sycl::context>(sycl_queue(stream).get_context());
      },
      // A primitive may be several plans and copies. Barriers order them all, on any queue.
      .wait_for =
          [](const Stream& stream, const void* events) {
            const auto& list = *static_cast<const std::vector<sycl::event>*>(events);
            if (!list.empty()) sycl_queue(stream).ext_oneapi_submit_barrier(list);
          },
      .mark_end =
          [](const Stream& stream, void* event) {
            *static_cast<sycl::event*>(event) = sycl_queue(stream).ext_oneapi_submit_barrier();
          }};
  return &bridge;
}
