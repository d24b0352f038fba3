#pragma once

// The lists of each kernel family. Both GPU engines have them.

#include "core/implementation.hpp"

namespace treadle::detail::gpu {

void add_map_lists(Lists& lists);
void add_reduce_lists(Lists& lists);
void add_window_lists(Lists& lists);
void add_contraction_lists(Lists& lists);
void add_rnn_lists(Lists& lists);

inline void add_lists(Lists& lists) {
  add_map_lists(lists);
  add_reduce_lists(lists);
  add_rnn_lists(lists);
  add_window_lists(lists);
  add_contraction_lists(lists);
}

}  // namespace treadle::detail::gpu
