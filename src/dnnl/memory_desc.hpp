#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <cstddef>
#include <span>

#include "treadle/tensor.hpp"

/// Plain data, since queries return pointers into it and a blob is its bytes. Unlike a
/// `TensorDesc`, it may have sizes that are left to run time, an offset, and any of oneDNN's types.
struct dnnl_memory_desc {
  dnnl_dims_t dims{};
  dnnl_dims_t padded_dims{};
  dnnl_dims_t strides{};
  dnnl_dims_t block_sizes{};
  dnnl_dims_t block_axes{};
  dnnl_dim_t offset = 0;  ///< Of the first element, in elements.
  int rank = 0;           ///< 0 in the descriptor that stands for no tensor.
  int block_count = 0;
  dnnl_data_type_t type = dnnl_data_type_undef;
  dnnl_format_kind_t kind = dnnl_format_kind_undef;

  std::span<const dnnl_dim_t> shape() const { return {dims, dims + rank}; }
  /// The product of an axis's blocks.
  dnnl_dim_t block_of(int axis) const;
  /// How many steps of its stride an axis has.
  dnnl_dim_t steps_of(int axis) const { return padded_dims[axis] / block_of(axis); }
  bool has_runtime_values() const;
  /// As `dnnl_memory_desc_get_size` gives it.
  std::size_t bytes() const;
  std::size_t offset_bytes() const;
  /// Bytes from the handle to the end of the last element.
  std::size_t reach() const;

  bool operator==(const dnnl_memory_desc& other) const;
};

namespace treadle::onednn {

inline constexpr dnnl_memory_desc no_desc{};

/// Whether an optional tensor is there.
inline bool is_given(const dnnl_memory_desc* desc) {
  return desc != nullptr && desc->rank > 0 && desc->kind != dnnl_format_kind_undef;
}

/// A checked shape and type, with the layout `any`.
dnnl_memory_desc shaped_desc(int rank, const dnnl_dim_t* dims, dnnl_data_type_t type);

DType dtype_of(dnnl_data_type_t type);
dnnl_data_type_t data_type_of(DType type);

/// For a blocked descriptor whose values are all known. Its offset is left out.
TensorDesc tensor_of(const dnnl_memory_desc& desc);
dnnl_memory_desc desc_of(const TensorDesc& tensor);

/// Gives a descriptor of the same shape the tensor's strides and blocks.
void set_layout(dnnl_memory_desc& desc, const TensorDesc& tensor);

}  // namespace treadle::onednn
