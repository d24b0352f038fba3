#pragma once

// What pooling, resampling and LRN share of validation and problem lines.

#include "core/window_problem.hpp"
#include "ops/common.hpp"

namespace treadle::detail::window {

/// A tensor with the name that messages give it.
struct Named {
  const char* name;
  TensorDesc& desc;
};

/// Given, with a batch, channels and 0 to 3 spatial axes.
void check_image(const Rules& rules, Named image);

/// The sizes of the spatial axes.
Dims space_of(const TensorDesc& desc);

/// A member that has one value for each spatial axis, or none.
void check_count(const Rules& rules, const char* name, const Dims& values, Named src);

/// Infers `dst` if it is left out. It must be like `src`, with the spatial sizes `space`.
void complete_output(const Rules& rules, Named src, Named dst, const Dims& space);

/// For axes whose outputs spread over the whole input.
void check_ratio(const Rules& rules, Named src, Named dst);

/// An input that a window slides over, so that it can't be the output too.
Argument gathered(const char* name, const TensorDesc& desc);

/// "ih5iw7", for the prefix 'i'.
std::string space_text(char prefix, const Dims& values);
/// "mb2ic3ih5iw7"
std::string image_text(const TensorDesc& desc);

}  // namespace treadle::detail::window
