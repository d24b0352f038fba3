#include "algorithms.hpp"
#include "attributes.hpp"
#include "status.hpp"

namespace treadle::onednn {
namespace {

void append(dnnl_post_ops_t post_ops, const PostOpEntry& entry) {
  std::vector<PostOpEntry>& entries = at(post_ops, "post_ops").entries;
  if (entries.size() == max_post_ops) unimplemented("the limit is 32 post-ops");
  entries.push_back(entry);
}

const PostOpEntry* find(const_dnnl_post_ops_t post_ops, int index) {
  return index >= 0 && index < dnnl_post_ops_len(post_ops) ? &post_ops->entries[index] : nullptr;
}

template <class Entry>
const Entry& entry_at(const_dnnl_post_ops_t post_ops, int index) {
  const Entry* entry = std::get_if<Entry>(find(post_ops, index));
  if (entry == nullptr) invalid("there is no post-op of this kind at this index");
  return *entry;
}

}  // namespace
}  // namespace treadle::onednn

using namespace treadle::onednn;

extern "C" {

dnnl_status_t dnnl_post_ops_create(dnnl_post_ops_t* result) {
  return guarded([&] { hand_over(result, {}); });
}

dnnl_status_t dnnl_post_ops_clone(dnnl_post_ops_t* result, const_dnnl_post_ops_t post_ops) {
  return guarded([&] { hand_over(result, at(post_ops, "post_ops")); });
}

dnnl_status_t dnnl_post_ops_destroy(dnnl_post_ops_t post_ops) {
  delete post_ops;
  return dnnl_success;
}

int dnnl_post_ops_len(const_dnnl_post_ops_t post_ops) {
  return post_ops != nullptr ? static_cast<int>(post_ops->entries.size()) : -1;
}

dnnl_primitive_kind_t dnnl_post_ops_get_kind(const_dnnl_post_ops_t post_ops, int index) {
  // In the order of `PostOpEntry`.
  constexpr dnnl_primitive_kind_t kinds[] = {dnnl_sum, dnnl_eltwise, dnnl_binary, dnnl_prelu,
                                             dnnl_convolution};
  const PostOpEntry* entry = find(post_ops, index);
  return entry != nullptr ? kinds[entry->index()] : dnnl_undefined_primitive;
}

dnnl_status_t dnnl_post_ops_append_sum(dnnl_post_ops_t post_ops, float scale, int32_t zero_point,
                                       dnnl_data_type_t type) {
  return guarded([&] { append(post_ops, SumEntry{scale, zero_point, type}); });
}

dnnl_status_t dnnl_post_ops_get_params_sum(const_dnnl_post_ops_t post_ops, int index, float* scale,
                                           int32_t* zero_point, dnnl_data_type_t* type) {
  return guarded([&] {
    const auto& entry = entry_at<SumEntry>(post_ops, index);
    store_if_wanted(scale, entry.scale);
    store_if_wanted(zero_point, entry.zero_point);
    store_if_wanted(type, entry.type);
  });
}

dnnl_status_t dnnl_post_ops_append_eltwise(dnnl_post_ops_t post_ops, dnnl_alg_kind_t alg,
                                           float alpha, float beta) {
  return guarded([&] {
    eltwise_alg(alg);
    append(post_ops, EltwiseEntry{alg, alpha, beta});
  });
}

dnnl_status_t dnnl_post_ops_get_params_eltwise(const_dnnl_post_ops_t post_ops, int index,
                                               dnnl_alg_kind_t* alg, float* alpha, float* beta) {
  return guarded([&] {
    const auto& entry = entry_at<EltwiseEntry>(post_ops, index);
    store_if_wanted(alg, entry.alg);
    store_if_wanted(alpha, entry.alpha);
    store_if_wanted(beta, entry.beta);
  });
}

dnnl_status_t dnnl_post_ops_append_binary_v2(dnnl_post_ops_t post_ops, dnnl_alg_kind_t alg,
                                             const_dnnl_memory_desc_t operand,
                                             const_dnnl_memory_desc_t condition) {
  return guarded([&] {
    binary_alg(alg);
    append(post_ops,
           BinaryEntry{alg, at(operand, "src1_desc"), condition != nullptr ? *condition : no_desc});
  });
}

dnnl_status_t dnnl_post_ops_get_params_binary_v2(const_dnnl_post_ops_t post_ops, int index,
                                                 dnnl_alg_kind_t* alg,
                                                 const_dnnl_memory_desc_t* operand,
                                                 const_dnnl_memory_desc_t* condition) {
  return guarded([&] {
    const auto& entry = entry_at<BinaryEntry>(post_ops, index);
    store_if_wanted(alg, entry.alg);
    store_if_wanted(operand, &entry.operand);
    store_if_wanted(condition, &entry.condition);
  });
}

dnnl_status_t dnnl_post_ops_append_binary(dnnl_post_ops_t post_ops, dnnl_alg_kind_t alg,
                                          const_dnnl_memory_desc_t operand) {
  return dnnl_post_ops_append_binary_v2(post_ops, alg, operand, nullptr);
}

dnnl_status_t dnnl_post_ops_get_params_binary(const_dnnl_post_ops_t post_ops, int index,
                                              dnnl_alg_kind_t* alg,
                                              const_dnnl_memory_desc_t* operand) {
  return dnnl_post_ops_get_params_binary_v2(post_ops, index, alg, operand, nullptr);
}

dnnl_status_t dnnl_post_ops_append_prelu(dnnl_post_ops_t post_ops, int mask) {
  return guarded([&] { append(post_ops, PReluEntry{mask}); });
}

dnnl_status_t dnnl_post_ops_get_params_prelu(const_dnnl_post_ops_t post_ops, int index, int* mask) {
  return guarded([&] { store_if_wanted(mask, entry_at<PReluEntry>(post_ops, index).mask); });
}

dnnl_status_t dnnl_post_ops_append_dw(dnnl_post_ops_t post_ops, dnnl_data_type_t weights_type,
                                      dnnl_data_type_t bias_type, dnnl_data_type_t dst_type,
                                      dnnl_dim_t kernel, dnnl_dim_t stride, dnnl_dim_t padding) {
  return guarded([&] {
    append(post_ops, DepthwiseEntry{weights_type, bias_type, dst_type, kernel, stride, padding});
  });
}

dnnl_status_t dnnl_post_ops_get_params_dw(const_dnnl_post_ops_t post_ops, int index,
                                          dnnl_data_type_t* weights_type,
                                          dnnl_data_type_t* bias_type, dnnl_data_type_t* dst_type,
                                          dnnl_dim_t* kernel, dnnl_dim_t* stride,
                                          dnnl_dim_t* padding) {
  return guarded([&] {
    const auto& entry = entry_at<DepthwiseEntry>(post_ops, index);
    store_if_wanted(weights_type, entry.weights_type);
    store_if_wanted(bias_type, entry.bias_type);
    store_if_wanted(dst_type, entry.dst_type);
    store_if_wanted(kernel, entry.kernel);
    store_if_wanted(stride, entry.stride);
    store_if_wanted(padding, entry.padding);
  });
}

}  // extern "C"
