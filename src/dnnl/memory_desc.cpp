#include "memory_desc.hpp"

#include <oneapi/dnnl/dnnl_debug.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "status.hpp"

namespace treadle::onednn {
namespace {

constexpr std::pair<dnnl_data_type_t, DType> types[] = {
    {dnnl_f32, DType::f32},      {dnnl_bf16, DType::bf16},    {dnnl_f16, DType::f16},
    {dnnl_s32, DType::s32},      {dnnl_s8, DType::s8},        {dnnl_u8, DType::u8},
    {dnnl_f8_e4m3, DType::e4m3}, {dnnl_f8_e5m2, DType::e5m2}, {dnnl_f64, DType::f64}};

/// 0 for what is no type.
int bits_of(dnnl_data_type_t type) {
  for (const auto& [theirs, ours] : types) {
    if (theirs == type) return 8 * size_of(ours);
  }
  switch (type) {
    case dnnl_s4:
    case dnnl_u4:
    case dnnl_f4_e2m1:
    case dnnl_f4_e3m0: return 4;
    case dnnl_boolean:
    case dnnl_e8m0: return 8;
    case dnnl_s64: return 64;
    default: return 0;
  }
}

std::size_t bytes_of(dnnl_dim_t elements, dnnl_data_type_t type) {
  const int bits = bits_of(type);
  return bits == 4 ? (elements + 1) / 2 : elements * (bits / 8);
}

bool is_runtime(dnnl_dim_t value) { return value == DNNL_RUNTIME_DIM_VAL; }

/// With 1 for each value that is left to run time.
Dims known(const dnnl_dim_t* values, int rank) {
  Dims dims;
  for (int axis = 0; axis < rank; ++axis)
    dims.push_back(is_runtime(values[axis]) ? 1 : values[axis]);
  return dims;
}

/// A type of Treadle's that has the same size, or a byte, to lay out a tensor of any type.
DType stand_in(dnnl_data_type_t type) {
  for (const auto& entry : types) {
    if (8 * size_of(entry.second) == bits_of(type)) return entry.second;
  }
  return DType::u8;
}

std::vector<Block> blocks_of(const dnnl_memory_desc& desc) {
  std::vector<Block> blocks(desc.block_count);
  for (int i = 0; i < desc.block_count; ++i) {
    blocks[i] = {static_cast<int>(desc.block_axes[i]), static_cast<int>(desc.block_sizes[i])};
  }
  return blocks;
}

dnnl_memory_desc tagged(dnnl_memory_desc desc, const char* tag) {
  const Dims dims = known(desc.dims, desc.rank);
  const TensorDesc tensor(dims, stand_in(desc.type), tag);
  set_layout(desc, tensor);
  for (int axis = 0; axis < desc.rank; ++axis) {
    if (!is_runtime(desc.dims[axis])) continue;
    // Any stride that changes with this size is left to run time too.
    Dims larger = dims;
    larger[axis] = 2 * desc.block_of(axis);
    const Dims moved = TensorDesc(larger, DType::u8, tag).strides();
    for (int i = 0; i < desc.rank; ++i) {
      if (moved[i] != tensor.strides()[i]) desc.strides[i] = DNNL_RUNTIME_DIM_VAL;
    }
    desc.padded_dims[axis] = DNNL_RUNTIME_DIM_VAL;
  }
  return desc;
}

dnnl_memory_desc strided(dnnl_memory_desc desc, const dnnl_dim_t* strides) {
  if (strides == nullptr) return tagged(desc, "x");
  const Dims steps = known(strides, desc.rank);
  require(std::ranges::min(steps) >= 0, "a stride is negative");
  set_layout(desc, TensorDesc::strided(known(desc.dims, desc.rank), stand_in(desc.type), steps));
  std::copy_n(strides, desc.rank, desc.strides);
  std::copy_n(desc.dims, desc.rank, desc.padded_dims);
  return desc;
}

/// A blob may be damaged, or oneDNN's own, which has another form.
void check_blob(const dnnl_memory_desc& desc) {
  constexpr const char* foreign = "the blob is not one of this library's";
  // NOLINTNEXTLINE(bugprone-raw-memory-call-on-non-trivial-type): a blob is bytes.
  if (std::memcmp(&desc, &no_desc, sizeof desc) == 0) return;
  require(desc.rank > 0 && desc.rank <= DNNL_MAX_NDIMS, foreign);
  dnnl_memory_desc made = shaped_desc(desc.rank, desc.dims, desc.type);
  if (desc.kind == dnnl_blocked) {
    require(desc.block_count >= 0 && desc.block_count <= max_blocks, foreign);
    const Dims strides = known(desc.strides, desc.rank);
    const TensorDesc tensor = TensorDesc::strided(known(desc.dims, desc.rank), stand_in(desc.type),
                                                  strides, blocks_of(desc));
    const auto room = static_cast<dnnl_dim_t>(max_tensor_bytes - tensor.bytes());
    require(std::ranges::min(strides) >= 0 && desc.offset >= 0 &&
                desc.offset <= room / size_of(tensor.dtype()),
            foreign);
    set_layout(made, tensor);
    std::ranges::copy(desc.strides, made.strides);
    made.offset = desc.offset;
  } else if (desc.kind == dnnl_format_kind_host_scalar && desc.rank == 1 && desc.dims[0] == 1) {
    made.kind = desc.kind;
  }
  for (int axis = 0; axis < desc.rank; ++axis) {
    const dnnl_dim_t padded =
        is_runtime(desc.dims[axis]) ? desc.dims[axis] : made.padded_dims[axis];
    require(desc.padded_dims[axis] == padded, foreign);
  }
  require(made == desc && (desc.kind == dnnl_blocked || !desc.has_runtime_values()), foreign);
}

template <class T>
void answer(void* result, const T& value) {
  *static_cast<T*>(result) = value;
}

void query_layout(const dnnl_memory_desc& desc, dnnl_query_t what, void* result) {
  require(desc.kind == dnnl_blocked, "the descriptor has no layout");
  if (what == dnnl_query_inner_nblks_s32) return answer(result, desc.block_count);
  answer(result, what == dnnl_query_strides      ? &desc.strides
                 : what == dnnl_query_inner_blks ? &desc.block_sizes
                                                 : &desc.block_axes);
}

void query(const dnnl_memory_desc& desc, dnnl_query_t what, void* result) {
  require(result != nullptr, "result is null");
  switch (what) {
    case dnnl_query_ndims_s32: return answer(result, desc.rank);
    case dnnl_query_dims: return answer(result, &desc.dims);
    case dnnl_query_data_type: return answer(result, desc.type);
    case dnnl_query_submemory_offset_s64: return answer(result, desc.offset);
    case dnnl_query_padded_dims: return answer(result, &desc.padded_dims);
    case dnnl_query_padded_offsets: return answer(result, &no_desc.dims);
    case dnnl_query_format_kind: return answer(result, desc.kind);
    case dnnl_query_num_handles_s32: return answer(result, 1);
    case dnnl_query_strides:
    case dnnl_query_inner_nblks_s32:
    case dnnl_query_inner_blks:
    case dnnl_query_inner_idxs: return query_layout(desc, what, result);
    case dnnl_query_sparse_encoding:
    case dnnl_query_nnz_s64: invalid("the descriptor is not sparse");
    default: unimplemented("a memory descriptor has no query " + std::to_string(what));
  }
}

}  // namespace

DType dtype_of(dnnl_data_type_t type) {
  for (const auto& [theirs, ours] : types) {
    if (theirs == type) return ours;
  }
  unimplemented(std::string("Treadle has no type ") + dnnl_dt2str(type));
}

dnnl_data_type_t data_type_of(DType type) {
  return std::ranges::find(types, type, &std::pair<dnnl_data_type_t, DType>::second)->first;
}

dnnl_memory_desc shaped_desc(int rank, const dnnl_dim_t* dims, dnnl_data_type_t type) {
  require(rank > 0 && rank <= DNNL_MAX_NDIMS, "ndims must be from 0 to 12");
  require(dims != nullptr, "dims is null");
  require(bits_of(type) > 0, "data_type is no type");
  dnnl_memory_desc desc{.rank = rank, .type = type, .kind = dnnl_format_kind_any};
  dnnl_dim_t room = max_tensor_bytes / size_of(stand_in(type));
  for (const dnnl_dim_t size : known(dims, rank)) {
    require(size >= 0, "a size is negative");
    room /= std::max<dnnl_dim_t>(size, 1);
  }
  require(room > 0, "the tensor has more than 2^62 bytes");
  std::copy_n(dims, rank, desc.dims);
  std::copy_n(dims, rank, desc.padded_dims);
  return desc;
}

void set_layout(dnnl_memory_desc& desc, const TensorDesc& tensor) {
  desc.kind = dnnl_blocked;
  std::ranges::copy(tensor.padded_dims(), desc.padded_dims);
  std::ranges::copy(tensor.strides(), desc.strides);
  desc.block_count = 0;
  for (const Block& block : tensor.blocks()) {
    desc.block_sizes[desc.block_count] = block.size;
    desc.block_axes[desc.block_count++] = block.axis;
  }
}

TensorDesc tensor_of(const dnnl_memory_desc& desc) {
  return TensorDesc::strided(desc.shape(), dtype_of(desc.type),
                             std::span<const dnnl_dim_t>(desc.strides, desc.rank), blocks_of(desc));
}

dnnl_memory_desc desc_of(const TensorDesc& tensor) {
  dnnl_memory_desc desc =
      shaped_desc(tensor.rank(), tensor.dims().begin(), data_type_of(tensor.dtype()));
  set_layout(desc, tensor);
  return desc;
}

}  // namespace treadle::onednn

using namespace treadle::onednn;

dnnl_dim_t dnnl_memory_desc::block_of(int axis) const {
  dnnl_dim_t size = 1;
  for (int i = 0; i < block_count; ++i) {
    if (block_axes[i] == axis) size *= block_sizes[i];
  }
  return size;
}

bool dnnl_memory_desc::has_runtime_values() const {
  return std::any_of(dims, dims + rank, is_runtime) ||
         std::any_of(strides, strides + rank, is_runtime);
}

std::size_t dnnl_memory_desc::reach() const {
  if (kind == dnnl_format_kind_host_scalar) return bytes_of(1, type);
  if (kind != dnnl_blocked || std::ranges::count(shape(), 0) > 0) return 0;
  if (has_runtime_values()) return DNNL_RUNTIME_SIZE_VAL;
  dnnl_dim_t end = 1;
  for (int i = 0; i < block_count; ++i) end *= block_sizes[i];
  for (int axis = 0; axis < rank; ++axis) end += (steps_of(axis) - 1) * strides[axis];
  return bytes_of(offset + end, type);
}

std::size_t dnnl_memory_desc::bytes() const {
  std::size_t size = reach();
  if (size == 0 || size == DNNL_RUNTIME_SIZE_VAL) return size;
  size -= offset_bytes();
  // The gap after the last row counts too.
  for (int axis = 0; axis < rank; ++axis) {
    if (steps_of(axis) > 1) size = std::max(size, bytes_of(steps_of(axis) * strides[axis], type));
  }
  return size;
}

std::size_t dnnl_memory_desc::offset_bytes() const { return bytes_of(offset, type); }

bool dnnl_memory_desc::operator==(const dnnl_memory_desc& other) const {
  if (rank != other.rank || type != other.type || kind != other.kind || offset != other.offset ||
      block_count != other.block_count) {
    return false;
  }
  for (int i = 0; i < block_count; ++i) {
    if (block_sizes[i] != other.block_sizes[i] || block_axes[i] != other.block_axes[i])
      return false;
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (dims[axis] != other.dims[axis]) return false;
    if (strides[axis] != other.strides[axis] && steps_of(axis) != 1) return false;
  }
  return true;
}

extern "C" {

dnnl_status_t dnnl_memory_desc_create_with_tag(dnnl_memory_desc_t* result, int ndims,
                                               const dnnl_dims_t dims, dnnl_data_type_t type,
                                               dnnl_format_tag_t tag) {
  return guarded([&] {
    if (ndims == 0 || tag == dnnl_format_tag_undef) return hand_over(result, no_desc);
    const dnnl_memory_desc desc = shaped_desc(ndims, dims, type);
    if (tag == dnnl_format_tag_any) {
      require(!desc.has_runtime_values(), "the tag is any, so all sizes must be known");
      return hand_over(result, desc);
    }
    require(tag > dnnl_format_tag_any && tag < dnnl_format_tag_last, "tag is no format tag");
    hand_over(result, tagged(desc, dnnl_fmt_tag2str(tag)));
  });
}

dnnl_status_t dnnl_memory_desc_create_with_strides(dnnl_memory_desc_t* result, int ndims,
                                                   const dnnl_dims_t dims, dnnl_data_type_t type,
                                                   const dnnl_dims_t strides) {
  return guarded([&] {
    hand_over(result, ndims == 0 ? no_desc : strided(shaped_desc(ndims, dims, type), strides));
  });
}

dnnl_status_t dnnl_memory_desc_create_host_scalar(dnnl_memory_desc_t* result,
                                                  dnnl_data_type_t type) {
  return guarded([&] {
    constexpr dnnl_dim_t one = 1;
    dnnl_memory_desc desc = shaped_desc(1, &one, type);
    desc.kind = dnnl_format_kind_host_scalar;
    hand_over(result, desc);
  });
}

dnnl_status_t dnnl_memory_desc_clone(dnnl_memory_desc_t* result, const_dnnl_memory_desc_t desc) {
  return guarded([&] { hand_over(result, at(desc, "memory_desc")); });
}

dnnl_status_t dnnl_memory_desc_destroy(dnnl_memory_desc_t desc) {
  delete desc;
  return dnnl_success;
}

dnnl_status_t dnnl_memory_desc_get_blob(uint8_t* blob, size_t* size,
                                        const_dnnl_memory_desc_t desc) {
  return guarded([&] {
    require(desc != nullptr, "memory_desc is null");
    if (blob == nullptr) {
      at(size, "size") = sizeof *desc;
    } else {
      std::memcpy(blob, desc, sizeof *desc);
    }
  });
}

dnnl_status_t dnnl_memory_desc_create_with_blob(dnnl_memory_desc_t* result, const uint8_t* blob) {
  return guarded([&] {
    dnnl_memory_desc desc;
    std::memcpy(&desc, &at(blob, "blob"), sizeof desc);
    check_blob(desc);
    hand_over(result, desc);
  });
}

dnnl_status_t dnnl_memory_desc_query(const_dnnl_memory_desc_t desc, dnnl_query_t what,
                                     void* result) {
  return guarded([&] { query(at(desc, "memory_desc"), what, result); });
}

dnnl_status_t dnnl_memory_desc_query_v2(const_dnnl_memory_desc_t desc, dnnl_query_t what, int index,
                                        void* result) {
  return guarded([&] {
    require(index == 0, "a dense tensor has only the index 0");
    query(at(desc, "memory_desc"), what, result);
  });
}

int dnnl_memory_desc_equal(const_dnnl_memory_desc_t a, const_dnnl_memory_desc_t b) {
  return a == b || (a != nullptr && b != nullptr && *a == *b);
}

size_t dnnl_memory_desc_get_size(const_dnnl_memory_desc_t desc) {
  return desc != nullptr ? desc->bytes() : 0;
}

size_t dnnl_memory_desc_get_size_v2(const_dnnl_memory_desc_t desc, int index) {
  return index == 0 ? dnnl_memory_desc_get_size(desc) : 0;
}

size_t dnnl_data_type_size(dnnl_data_type_t type) { return bytes_of(1, type); }

}  // extern "C"
