// dnnl_debug.h: the names of enumerators. The tables are made from the installed headers.

#include <oneapi/dnnl/dnnl_debug.h>

#include <span>

namespace {

struct Name {
  int value;
  const char* text;
};

#include "enumerators.inc"

const char* find(std::span<const Name> names, int value) {
  for (const Name& name : names) {
    if (name.value == value) return name.text;
  }
  return "unknown";
}

}  // namespace

extern "C" {

const char* dnnl_status2str(dnnl_status_t v) { return find(status_names, v); }
const char* dnnl_dt2str(dnnl_data_type_t v) { return find(data_type_names, v); }
const char* dnnl_fpmath_mode2str(dnnl_fpmath_mode_t v) { return find(fpmath_mode_names, v); }
const char* dnnl_engine_kind2str(dnnl_engine_kind_t v) { return find(engine_kind_names, v); }
const char* dnnl_fmt_tag2str(dnnl_format_tag_t v) { return find(format_tag_names, v); }
const char* dnnl_fmt_kind2str(dnnl_format_kind_t v) { return find(format_kind_names, v); }
const char* dnnl_prop_kind2str(dnnl_prop_kind_t v) { return find(prop_kind_names, v); }
const char* dnnl_prim_kind2str(dnnl_primitive_kind_t v) { return find(primitive_kind_names, v); }
const char* dnnl_alg_kind2str(dnnl_alg_kind_t v) { return find(alg_kind_names, v); }
const char* dnnl_rnn_flags2str(dnnl_rnn_flags_t v) { return find(rnn_flags_names, v); }
const char* dnnl_rnn_direction2str(dnnl_rnn_direction_t v) { return find(rnn_direction_names, v); }
const char* dnnl_rounding_mode2str(dnnl_rounding_mode_t v) { return find(rounding_mode_names, v); }
const char* dnnl_cpu_isa2str(dnnl_cpu_isa_t v) { return find(cpu_isa_names, v); }
const char* dnnl_cpu_isa_hints2str(dnnl_cpu_isa_hints_t v) { return find(cpu_isa_hints_names, v); }

const char* dnnl_accumulation_mode2str(dnnl_accumulation_mode_t v) {
  return find(accumulation_mode_names, v);
}

const char* dnnl_sparse_encoding2str(dnnl_sparse_encoding_t v) {
  return find(sparse_encoding_names, v);
}

const char* dnnl_scratchpad_mode2str(dnnl_scratchpad_mode_t v) {
  return find(scratchpad_mode_names, v);
}

const char* dnnl_quantization_mode2str(dnnl_quantization_mode_t v) {
  return find(quantization_mode_names, v);
}

const char* dnnl_runtime2str(unsigned v) {
  static constexpr Name runtimes[] = {
      {DNNL_RUNTIME_NONE, "none"},  {DNNL_RUNTIME_SEQ, "sequential"},
      {DNNL_RUNTIME_OMP, "OpenMP"}, {DNNL_RUNTIME_THREADPOOL, "threadpool"},
      {DNNL_RUNTIME_TBB, "TBB"},    {DNNL_RUNTIME_SYCL, "SYCL"},
      {DNNL_RUNTIME_OCL, "OpenCL"}, {DNNL_RUNTIME_ZE, "Level Zero"}};
  return find(runtimes, static_cast<int>(v));
}

}  // extern "C"
