// The --attr- options, which all drivers share.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "benchdnn/driver.hpp"
#include "treadle/math_mode.hpp"
#include "treadle/numeric/rounding.hpp"
#include "treadle/post_ops.hpp"
#include "treadle/quantization.hpp"

namespace treadle::cli::benchdnn {

std::vector<Option> attribute_options();

/// Reads the value of --attr-fpmath.
MathMode read_math_mode(std::string_view text);

PostOps read_post_ops(Combination& given, const TensorDesc& dst);

/// A tensor that may have a scale and a zero point.
struct Quantized {
  std::string_view name;  ///< As in the operation: "src" for its `src_quantization`.
  const TensorDesc& tensor;
  Quantization& quantization;
  AxisMask per_oc = per_axis(1);  ///< What that policy means for this tensor.
};

/// Reads --attr-scales and --attr-zero-points. Values that they give go into the case's constants.
void read_quantization(Combination& given, std::initializer_list<Quantized> tensors, Case& problem);

/// Reads --attr-rounding-mode. A seed goes into the case's constants.
Rounding read_rounding(Combination& given, Case& problem);

}  // namespace treadle::cli::benchdnn
