#pragma once

// A thread's `thread_local` objects, the CPU engine's buffers among them, are destroyed before the
// program's statics are. A call from a static's destructor must not touch them.
//
// It stands alone, so that libdnnl can use it for its own.

#include <future>

namespace treadle::detail {

/// Whether this thread has destroyed the `thread_local` objects of its earlier calls.
inline bool thread_has_ended() {
  thread_local bool ended = false;  // It has no destructor, so it lasts.
  struct Watch {
    ~Watch() { ended = true; }
  };
  if (!ended) {
    thread_local const Watch watch;
  }
  return ended;
}

/// Does the work on this thread, or on a new one if this one has ended.
template <class Work>
void on_living_thread(const Work& work) {
  if (thread_has_ended()) return std::async(std::launch::async, work).get();
  work();
}

}  // namespace treadle::detail
