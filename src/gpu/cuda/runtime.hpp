#pragma once

#include "gpu/kernels/gpu.hpp"

namespace treadle::detail::gpu {

/// Starts a `__global__` function that has one parameter.
void launch_entry(Queue& queue, const void* function, const void* parameter, const Grid& grid);

/// For timing: reads all of `memory`, which pushes everything else out of the cache, and then keeps
/// the device busy while the host runs ahead.
void flush_and_delay(Queue& queue, const void* memory, std::size_t bytes);

/// The target that the kernels for the current device were compiled for: 90 for sm_90, or 0 if
/// the build has none that it can run.
int compiled_architecture();

}  // namespace treadle::detail::gpu
