#pragma once

// Treadle on the caller's own CUDA stream. Needs the CUDA toolkit's headers.

#include <cuda_runtime_api.h>

#include "treadle/engine.hpp"

namespace treadle {

/// Wraps a stream of the engine's device, which must outlive the result. As in the CUDA runtime,
/// a null stream is the legacy default stream; cudaStreamPerThread needs a `Stream` for each
/// thread. A captured graph uses the `Stream`'s scratch, so keep the `Stream` as long as the graph.
inline Stream make_stream(const Engine& engine, cudaStream_t stream) {
  return detail::adopt_stream(EngineKind::cuda, engine, static_cast<const void*>(&stream));
}

inline cudaStream_t cuda_stream(const Stream& stream) {
  return *static_cast<const cudaStream_t*>(detail::native_stream(EngineKind::cuda, stream));
}

}  // namespace treadle
