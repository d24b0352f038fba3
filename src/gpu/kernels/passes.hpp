#pragma once

#include <memory>

#include "core/map_problem.hpp"
#include "gpu/kernels/gpu.hpp"

namespace treadle::detail::gpu {

/// Why a kernel that computes the first pass in f32 can't take the problem; null if it can.
const char* special_kernel_obstacle(const MapProblem& problem);

/// Whether the destination and the first `operands` steps' operands are dense and of one
/// floating-point type.
bool is_dense_float(const Program& pass, int operands);

/// The gathering kernel's routine for a pass, which may be that of `LastBlocks`; null if it cannot
/// take it.
std::unique_ptr<Routine> gather_routine(const Program& pass, int block_size = 1, int filled = 1);

/// `first` runs the problem's first pass. The others, which are the edges of blocked layouts, are
/// left to the gathering kernel or the general one.
Answer with_other_passes(const MapProblem& problem, std::unique_ptr<Routine> first);

}  // namespace treadle::detail::gpu
