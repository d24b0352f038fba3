#pragma once

// Attributes are kept as they were set. `Request` decides what a primitive makes of them.

#include <map>
#include <optional>
#include <set>
#include <variant>
#include <vector>

#include "memory_desc.hpp"

namespace treadle::onednn {

struct SumEntry {
  float scale;
  std::int32_t zero_point;
  dnnl_data_type_t type;
};

struct EltwiseEntry {
  dnnl_alg_kind_t alg;
  float alpha;
  float beta;
};

struct BinaryEntry {
  dnnl_alg_kind_t alg;
  dnnl_memory_desc operand;
  dnnl_memory_desc condition;
};

struct PReluEntry {
  int mask;
};

struct DepthwiseEntry {
  dnnl_data_type_t weights_type;
  dnnl_data_type_t bias_type;
  dnnl_data_type_t dst_type;
  dnnl_dim_t kernel;
  dnnl_dim_t stride;
  dnnl_dim_t padding;
};

using PostOpEntry = std::variant<SumEntry, EltwiseEntry, BinaryEntry, PReluEntry, DepthwiseEntry>;

/// The form of a tensor's scales or zero points.
struct ValueForm {
  int mask = 0;
  /// How many neighbours share a value along each of the last axes.
  std::vector<dnnl_dim_t> groups{};
  dnnl_data_type_t type = dnnl_f32;
  bool is_computed = false;  ///< By the primitive, as an output.
};

struct Dropout {
  dnnl_memory_desc mask{};
  dnnl_data_type_t seed_type = dnnl_data_type_undef;
  int use_offset = 0;
  int use_host_scalars = 0;
};

/// q = scale * x + shift
struct RnnDataScale {
  float scale = 1;
  float shift = 0;
};

/// q = scales[...] * x
struct RnnWeightsScales {
  int mask = 0;
  std::vector<float> scales{};
};

dnnl_fpmath_mode_t default_math_mode();

}  // namespace treadle::onednn

struct dnnl_post_ops {
  std::vector<treadle::onednn::PostOpEntry> entries;
};

struct dnnl_primitive_attr {
  dnnl_post_ops post_ops{};
  /// Scales and zero points, by the argument that passes them: DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC.
  std::map<int, treadle::onednn::ValueForm> values{};
  std::set<int> stochastic_arguments{};
  std::optional<treadle::onednn::Dropout> dropout{};
  std::optional<treadle::onednn::RnnDataScale> rnn_data{};
  std::optional<treadle::onednn::RnnWeightsScales> rnn_weights{};
  std::optional<treadle::onednn::RnnWeightsScales> rnn_projection{};
  dnnl_fpmath_mode_t math = treadle::onednn::default_math_mode();
  dnnl_accumulation_mode_t accumulation = dnnl_accumulation_mode_strict;
  dnnl_scratchpad_mode_t scratchpad = dnnl_scratchpad_mode_library;
  bool math_applies_to_integers = false;
  bool deterministic = false;
  bool has_precomputed_reductions = false;
};
