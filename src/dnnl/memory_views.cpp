// Descriptors that see another's memory in a new way: sub-memory, reshape and permute.

#include <algorithm>
#include <vector>

#include "memory_desc.hpp"
#include "status.hpp"

namespace treadle::onednn {
namespace {

dnnl_memory_desc part_of(const dnnl_memory_desc& parent, const dnnl_dim_t* dims,
                         const dnnl_dim_t* offsets) {
  require(dims != nullptr && offsets != nullptr, "dims or offsets is null");
  if (parent.kind != dnnl_blocked || parent.has_runtime_values()) {
    unimplemented("the parent's sizes and layout must be known");
  }
  dnnl_memory_desc part = parent;
  for (int axis = 0; axis < parent.rank; ++axis) {
    const dnnl_dim_t size = dims[axis];
    const dnnl_dim_t start = offsets[axis];
    if (size == DNNL_RUNTIME_DIM_VAL || start == DNNL_RUNTIME_DIM_VAL) {
      unimplemented("a sub-memory's sizes and offsets must be known");
    }
    require(size >= 0 && start >= 0 && size <= parent.dims[axis] - start,
            "the sub-memory reaches outside its parent");
    // A part of a block would have its neighbours as padding, which primitives overwrite.
    const dnnl_dim_t block = parent.block_of(axis);
    if (start % block != 0 || (size % block != 0 && start + size != parent.dims[axis])) {
      unimplemented("a sub-memory must hold whole blocks");
    }
    part.dims[axis] = size;
    part.padded_dims[axis] = (size + block - 1) / block * block;
    part.offset += start / block * parent.strides[axis];
  }
  return part;
}

dnnl_dim_t volume(const dnnl_memory_desc& desc) {
  dnnl_dim_t product = 1;
  for (const dnnl_dim_t size : desc.shape()) product *= size;
  return product;
}

/// Lays `to` over the elements of `from`, from the last axes to the first. Each round takes the
/// shortest runs of axes that hold equally many elements.
void lay_over(const dnnl_memory_desc& from, dnnl_memory_desc& to) {
  constexpr const char* impossible = "the layout can't take this shape";
  std::vector<int> rest;  // The axes of `from` that take up room and are not laid over yet.
  for (int axis = 0; axis < from.rank; ++axis) {
    if (from.padded_dims[axis] != 1) rest.push_back(axis);
  }
  to.kind = dnnl_blocked;
  to.offset = from.offset;
  to.block_count = from.block_count;
  std::ranges::copy(from.block_sizes, to.block_sizes);

  dnnl_dim_t stride = 1;
  for (int axis = to.rank - 1; axis >= 0;) {
    if (to.dims[axis] == 1 && (rest.empty() || from.dims[rest.back()] != 1)) {
      to.strides[axis--] = stride;
      continue;
    }
    // Only the innermost axis of a run may have blocks, and only a run of one axis padding.
    int inner = rest.back();
    rest.pop_back();
    for (int i = 0; i < from.block_count; ++i) {
      if (from.block_axes[i] == inner) to.block_axes[i] = axis;
    }
    dnnl_dim_t block = from.block_of(inner);
    if (from.dims[inner] == to.dims[axis]) {
      to.padded_dims[axis] = from.padded_dims[inner];
    } else {
      require(from.dims[inner] % block == 0 && to.dims[axis] % block == 0, impossible);
    }
    stride = from.strides[inner];
    dnnl_dim_t held = from.dims[inner];
    dnnl_dim_t covered = 1;
    do {
      to.strides[axis] = stride;
      stride *= to.padded_dims[axis] / block;
      block = 1;
      for (covered *= to.dims[axis--]; held < covered; rest.pop_back()) {
        const int outer = rest.back();
        require(from.block_of(outer) == 1 &&
                    from.strides[outer] == from.strides[inner] * from.steps_of(inner),
                impossible);
        held *= from.dims[outer];
        inner = outer;
      }
    } while (covered < held);
  }
  require(rest.empty(), impossible);
}

dnnl_memory_desc reshaped(const dnnl_memory_desc& from, int rank, const dnnl_dim_t* dims) {
  dnnl_memory_desc to = shaped_desc(rank, dims, from.type);
  require(!from.has_runtime_values() && !to.has_runtime_values(), "all sizes must be known");
  require(volume(from) == volume(to), "the shapes must have equally many elements");
  if (from.kind == dnnl_format_kind_any) return to;
  require(from.kind == dnnl_blocked, "the descriptor has no layout");
  if (volume(to) == 0) {
    set_layout(to, TensorDesc(to.shape(), DType::u8));
  } else {
    lay_over(from, to);
  }
  return to;
}

dnnl_memory_desc permuted(const dnnl_memory_desc& from, const int* places) {
  require(places != nullptr, "permutation is null");
  require(from.kind == dnnl_blocked || from.kind == dnnl_format_kind_any,
          "the descriptor has no layout");
  dnnl_memory_desc to = from;
  for (int axis = 0; axis < from.rank; ++axis) {
    const int place = places[axis];
    require(place >= 0 && place < from.rank && std::count(places, places + axis, place) == 0,
            "permutation must name each axis once");
    to.dims[place] = from.dims[axis];
    to.padded_dims[place] = from.padded_dims[axis];
    to.strides[place] = from.strides[axis];
  }
  for (int i = 0; i < from.block_count; ++i) to.block_axes[i] = places[from.block_axes[i]];
  return to;
}

}  // namespace
}  // namespace treadle::onednn

using namespace treadle::onednn;

extern "C" {

dnnl_status_t dnnl_memory_desc_create_submemory(dnnl_memory_desc_t* result,
                                                const_dnnl_memory_desc_t parent,
                                                const dnnl_dims_t dims, const dnnl_dims_t offsets) {
  return guarded([&] { hand_over(result, part_of(at(parent, "the parent"), dims, offsets)); });
}

dnnl_status_t dnnl_memory_desc_reshape(dnnl_memory_desc_t* result, const_dnnl_memory_desc_t desc,
                                       int ndims, const dnnl_dims_t dims) {
  return guarded([&] { hand_over(result, reshaped(at(desc, "memory_desc"), ndims, dims)); });
}

dnnl_status_t dnnl_memory_desc_permute_axes(dnnl_memory_desc_t* result,
                                            const_dnnl_memory_desc_t desc, const int* permutation) {
  return guarded([&] { hand_over(result, permuted(at(desc, "memory_desc"), permutation)); });
}

}  // extern "C"
