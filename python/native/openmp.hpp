#pragma once

#include <cstdint>

#include "treadle/engine.hpp"

namespace treadle::python {

/// Runs tasks on the threads of an OpenMP runtime that is already in the process, given the
/// addresses of its GOMP_parallel and omp_get_thread_num. GNU's, LLVM's and Intel's all have them.
ParallelFor on_openmp(std::uintptr_t parallel, std::uintptr_t thread_number, int threads);

}  // namespace treadle::python
