#pragma once

// The loops of `LineKind::whole`.

#include "cpu/line_tiling.hpp"

namespace treadle::detail::cpu {

/// Takes each run into a total, or with `columns` each element of a run. `from` is the first run.
using WholeFold = void (*)(const void* from, const Runs& runs, bool columns, std::int64_t* totals);

/// `target` is one of Highway's.
WholeFold whole_fold(std::int64_t target, DType type, ReductionAlg alg);

}  // namespace treadle::detail::cpu
