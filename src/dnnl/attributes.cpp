#include "attributes.hpp"

#include <oneapi/dnnl/dnnl_debug.h>
#include <strings.h>

#include <atomic>
#include <cstdlib>

#include "status.hpp"

namespace treadle::onednn {
namespace {

void check(dnnl_fpmath_mode_t mode) {
  require(static_cast<unsigned>(mode) <= dnnl_fpmath_mode_tf32, "mode is no fpmath mode");
}

std::atomic<dnnl_fpmath_mode_t>& math_default() {
  static std::atomic<dnnl_fpmath_mode_t> mode = [] {
    const char* name = std::getenv("ONEDNN_DEFAULT_FPMATH_MODE");
    for (const auto each : {dnnl_fpmath_mode_bf16, dnnl_fpmath_mode_f16, dnnl_fpmath_mode_any,
                            dnnl_fpmath_mode_tf32}) {
      if (name != nullptr && strcasecmp(name, dnnl_fpmath_mode2str(each)) == 0) return each;
    }
    return dnnl_fpmath_mode_strict;
  }();
  return mode;
}

void set_values(dnnl_primitive_attr_t attr, int kind, int argument, int mask, int group_count,
                const dnnl_dim_t* groups, dnnl_data_type_t type, bool is_computed = false) {
  require(argument >= 0 && mask >= 0, "arg and mask must be at least 0");
  require(group_count >= 0 && group_count <= DNNL_MAX_NDIMS, "group_ndims must be from 0 to 12");
  require(group_count == 0 || groups != nullptr, "group_dims is null");
  require(dnnl_data_type_size(type) > 0, "data_type is no type");
  ValueForm form{mask, {groups, groups + group_count}, type, is_computed};
  for (const dnnl_dim_t size : form.groups) require(size > 0, "a group must be at least 1");
  at(attr, "attr").values[kind | argument] = std::move(form);
}

RnnWeightsScales weights_scales(dnnl_dim_t count, int mask, const float* scales) {
  require(count > 0 && mask >= 0 && scales != nullptr, "count, mask or scales is out of range");
  return {mask, {scales, scales + count}};
}

void get_weights_scales(const std::optional<RnnWeightsScales>& set, dnnl_dim_t* count, int* mask,
                        const float** scales) {
  static constexpr float one = 1;
  store_if_wanted(count, set ? std::ssize(set->scales) : 1);
  store_if_wanted(mask, set ? set->mask : 0);
  store_if_wanted(scales, set ? set->scales.data() : &one);
}

}  // namespace

dnnl_fpmath_mode_t default_math_mode() { return math_default(); }

}  // namespace treadle::onednn

using namespace treadle::onednn;

extern "C" {

dnnl_status_t dnnl_get_default_fpmath_mode(dnnl_fpmath_mode_t* mode) {
  return guarded([&] { at(mode, "mode") = default_math_mode(); });
}

dnnl_status_t dnnl_set_default_fpmath_mode(dnnl_fpmath_mode_t mode) {
  return guarded([&] {
    check(mode);
    math_default() = mode;
  });
}

dnnl_status_t dnnl_primitive_attr_create(dnnl_primitive_attr_t* result) {
  return guarded([&] { hand_over(result, {}); });
}

dnnl_status_t dnnl_primitive_attr_clone(dnnl_primitive_attr_t* result,
                                        const_dnnl_primitive_attr_t attr) {
  return guarded([&] { hand_over(result, at(attr, "attr")); });
}

dnnl_status_t dnnl_primitive_attr_destroy(dnnl_primitive_attr_t attr) {
  delete attr;
  return dnnl_success;
}

dnnl_status_t dnnl_primitive_attr_get_post_ops(const_dnnl_primitive_attr_t attr,
                                               const_dnnl_post_ops_t* post_ops) {
  return guarded([&] { at(post_ops, "post_ops") = &at(attr, "attr").post_ops; });
}

dnnl_status_t dnnl_primitive_attr_set_post_ops(dnnl_primitive_attr_t attr,
                                               const_dnnl_post_ops_t post_ops) {
  return guarded([&] { at(attr, "attr").post_ops = at(post_ops, "post_ops"); });
}

dnnl_status_t dnnl_primitive_attr_get_fpmath_mode_v2(const_dnnl_primitive_attr_t attr,
                                                     dnnl_fpmath_mode_t* mode, int* apply_to_int) {
  return guarded([&] {
    store_if_wanted(mode, at(attr, "attr").math);
    store_if_wanted(apply_to_int, attr->math_applies_to_integers);
  });
}

dnnl_status_t dnnl_primitive_attr_set_fpmath_mode_v2(dnnl_primitive_attr_t attr,
                                                     dnnl_fpmath_mode_t mode, int apply_to_int) {
  return guarded([&] {
    check(mode);
    at(attr, "attr").math = mode;
    attr->math_applies_to_integers = apply_to_int != 0;
  });
}

dnnl_status_t dnnl_primitive_attr_get_fpmath_mode(const_dnnl_primitive_attr_t attr,
                                                  dnnl_fpmath_mode_t* mode) {
  return guarded([&] { at(mode, "mode") = at(attr, "attr").math; });
}

dnnl_status_t dnnl_primitive_attr_set_fpmath_mode(dnnl_primitive_attr_t attr,
                                                  dnnl_fpmath_mode_t mode) {
  return dnnl_primitive_attr_set_fpmath_mode_v2(attr, mode, 0);
}

dnnl_status_t dnnl_primitive_attr_get_deterministic(const_dnnl_primitive_attr_t attr, int* value) {
  return guarded([&] { at(value, "value") = at(attr, "attr").deterministic; });
}

dnnl_status_t dnnl_primitive_attr_set_deterministic(dnnl_primitive_attr_t attr, int value) {
  return guarded([&] { at(attr, "attr").deterministic = value != 0; });
}

dnnl_status_t dnnl_primitive_attr_get_accumulation_mode(const_dnnl_primitive_attr_t attr,
                                                        dnnl_accumulation_mode_t* mode) {
  return guarded([&] { at(mode, "mode") = at(attr, "attr").accumulation; });
}

dnnl_status_t dnnl_primitive_attr_set_accumulation_mode(dnnl_primitive_attr_t attr,
                                                        dnnl_accumulation_mode_t mode) {
  return guarded([&] {
    require(static_cast<unsigned>(mode) <= dnnl_accumulation_mode_f16,
            "mode is no accumulation mode");
    at(attr, "attr").accumulation = mode;
  });
}

dnnl_status_t dnnl_primitive_attr_get_scratchpad_mode(const_dnnl_primitive_attr_t attr,
                                                      dnnl_scratchpad_mode_t* mode) {
  return guarded([&] { at(mode, "mode") = at(attr, "attr").scratchpad; });
}

dnnl_status_t dnnl_primitive_attr_set_scratchpad_mode(dnnl_primitive_attr_t attr,
                                                      dnnl_scratchpad_mode_t mode) {
  return guarded([&] {
    require(static_cast<unsigned>(mode) <= dnnl_scratchpad_mode_user, "mode is no scratchpad mode");
    at(attr, "attr").scratchpad = mode;
  });
}

// Each call looks at where a scale or a zero point is, so `is_on_host` need not be kept.
dnnl_status_t dnnl_primitive_attr_set_scales_v3(dnnl_primitive_attr_t attr, int arg, int mask,
                                                int ndims, const dnnl_dims_t groups,
                                                dnnl_data_type_t type, int /*is_on_host*/,
                                                dnnl_quantization_mode_t mode) {
  return guarded([&] {
    set_values(attr, DNNL_ARG_ATTR_SCALES, arg, mask, ndims, groups, type,
               mode != dnnl_quantization_mode_static_sazp);
  });
}

dnnl_status_t dnnl_primitive_attr_set_scales_v2(dnnl_primitive_attr_t attr, int arg, int mask,
                                                int ndims, const dnnl_dims_t groups,
                                                dnnl_data_type_t type, int /*is_on_host*/) {
  return dnnl_primitive_attr_set_scales(attr, arg, mask, ndims, groups, type);
}

dnnl_status_t dnnl_primitive_attr_set_scales(dnnl_primitive_attr_t attr, int arg, int mask,
                                             int ndims, const dnnl_dims_t groups,
                                             dnnl_data_type_t type) {
  return guarded([&] { set_values(attr, DNNL_ARG_ATTR_SCALES, arg, mask, ndims, groups, type); });
}

dnnl_status_t dnnl_primitive_attr_set_scales_mask(dnnl_primitive_attr_t attr, int arg, int mask) {
  return dnnl_primitive_attr_set_scales(attr, arg, mask, 0, nullptr, dnnl_f32);
}

dnnl_status_t dnnl_primitive_attr_set_zero_points_v2(dnnl_primitive_attr_t attr, int arg, int mask,
                                                     int ndims, const dnnl_dims_t groups,
                                                     dnnl_data_type_t type, int /*is_on_host*/) {
  return dnnl_primitive_attr_set_zero_points(attr, arg, mask, ndims, groups, type);
}

dnnl_status_t dnnl_primitive_attr_set_zero_points(dnnl_primitive_attr_t attr, int arg, int mask,
                                                  int ndims, const dnnl_dims_t groups,
                                                  dnnl_data_type_t type) {
  return guarded(
      [&] { set_values(attr, DNNL_ARG_ATTR_ZERO_POINTS, arg, mask, ndims, groups, type); });
}

dnnl_status_t dnnl_primitive_attr_set_zero_points_mask(dnnl_primitive_attr_t attr, int arg,
                                                       int mask) {
  return dnnl_primitive_attr_set_zero_points(attr, arg, mask, 0, nullptr, dnnl_s32);
}

dnnl_status_t dnnl_primitive_attr_set_precomputed_reductions(dnnl_primitive_attr_t attr, int, int,
                                                             int, const dnnl_dims_t,
                                                             dnnl_data_type_t) {
  return guarded([&] { at(attr, "attr").has_precomputed_reductions = true; });
}

dnnl_status_t dnnl_primitive_attr_get_rounding(dnnl_primitive_attr_t attr, int arg,
                                               dnnl_rounding_mode_t* mode) {
  return guarded([&] {
    store_if_wanted(mode, at(attr, "attr").stochastic_arguments.contains(arg)
                              ? dnnl_rounding_mode_stochastic
                              : dnnl_rounding_mode_environment);
  });
}

dnnl_status_t dnnl_primitive_attr_set_rounding(dnnl_primitive_attr_t attr, int arg,
                                               dnnl_rounding_mode_t mode) {
  return guarded([&] {
    require(static_cast<unsigned>(mode) <= dnnl_rounding_mode_stochastic,
            "mode is no rounding mode");
    at(attr, "attr").stochastic_arguments.erase(arg);
    if (mode == dnnl_rounding_mode_stochastic) attr->stochastic_arguments.insert(arg);
  });
}

dnnl_status_t dnnl_primitive_attr_get_dropout_v2(const_dnnl_primitive_attr_t attr,
                                                 const_dnnl_memory_desc_t* mask,
                                                 dnnl_data_type_t* seed_type, int* use_offset,
                                                 int* use_host_scalars) {
  return guarded([&] {
    static constexpr Dropout none;
    const std::optional<Dropout>& set = at(attr, "attr").dropout;
    const Dropout& dropout = set ? *set : none;
    store_if_wanted(mask, &dropout.mask);
    store_if_wanted(seed_type, dropout.seed_type);
    store_if_wanted(use_offset, dropout.use_offset);
    store_if_wanted(use_host_scalars, dropout.use_host_scalars);
  });
}

dnnl_status_t dnnl_primitive_attr_set_dropout_v2(dnnl_primitive_attr_t attr,
                                                 const_dnnl_memory_desc_t mask,
                                                 dnnl_data_type_t seed_type, int use_offset,
                                                 int use_host_scalars) {
  return guarded([&] {
    at(attr, "attr").dropout = {at(mask, "mask_desc"), seed_type, use_offset, use_host_scalars};
  });
}

dnnl_status_t dnnl_primitive_attr_get_dropout(const_dnnl_primitive_attr_t attr,
                                              const_dnnl_memory_desc_t* mask) {
  return dnnl_primitive_attr_get_dropout_v2(attr, mask, nullptr, nullptr, nullptr);
}

dnnl_status_t dnnl_primitive_attr_set_dropout(dnnl_primitive_attr_t attr,
                                              const_dnnl_memory_desc_t mask) {
  return dnnl_primitive_attr_set_dropout_v2(attr, mask, dnnl_s32, 0, 0);
}

dnnl_status_t dnnl_primitive_attr_get_rnn_data_qparams(const_dnnl_primitive_attr_t attr,
                                                       float* scale, float* shift) {
  return guarded([&] {
    const RnnDataScale data = at(attr, "attr").rnn_data.value_or(RnnDataScale{});
    store_if_wanted(scale, data.scale);
    store_if_wanted(shift, data.shift);
  });
}

dnnl_status_t dnnl_primitive_attr_set_rnn_data_qparams(dnnl_primitive_attr_t attr, float scale,
                                                       float shift) {
  return guarded([&] { at(attr, "attr").rnn_data = {scale, shift}; });
}

dnnl_status_t dnnl_primitive_attr_get_rnn_weights_qparams(const_dnnl_primitive_attr_t attr,
                                                          dnnl_dim_t* count, int* mask,
                                                          const float** scales) {
  return guarded([&] { get_weights_scales(at(attr, "attr").rnn_weights, count, mask, scales); });
}

dnnl_status_t dnnl_primitive_attr_set_rnn_weights_qparams(dnnl_primitive_attr_t attr,
                                                          dnnl_dim_t count, int mask,
                                                          const float* scales) {
  return guarded([&] { at(attr, "attr").rnn_weights = weights_scales(count, mask, scales); });
}

dnnl_status_t dnnl_primitive_attr_get_rnn_weights_projection_qparams(
    const_dnnl_primitive_attr_t attr, dnnl_dim_t* count, int* mask, const float** scales) {
  return guarded([&] { get_weights_scales(at(attr, "attr").rnn_projection, count, mask, scales); });
}

dnnl_status_t dnnl_primitive_attr_set_rnn_weights_projection_qparams(dnnl_primitive_attr_t attr,
                                                                     dnnl_dim_t count, int mask,
                                                                     const float* scales) {
  return guarded([&] { at(attr, "attr").rnn_projection = weights_scales(count, mask, scales); });
}

}  // extern "C"
