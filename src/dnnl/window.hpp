#pragma once

#include "request.hpp"

namespace treadle::onednn {

/// The arrays that describe the windows of pooling, convolution and deconvolution.
struct WindowArrays {
  const dnnl_dim_t* strides;
  const dnnl_dim_t* dilations;  ///< 0 is dense, and so is null.
  const dnnl_dim_t* padding_begin;
  const dnnl_dim_t* padding_end;  ///< Null: the same as at the beginning.

  template <class Op>
  void apply(Request& r, Op& op, const TensorDesc& image) const {
    require(strides != nullptr && padding_begin != nullptr, "strides or padding_l is null");
    op.strides = r.spatial(dnnl_query_strides, strides, image);
    op.dilations = r.spatial(dnnl_query_dilations, dilations, image);
    for (int axis = 0; axis < op.dilations.size(); ++axis) {
      op.dilations[axis] = std::min(op.dilations[axis], max_tensor_bytes) + 1;
    }
    op.padding_begin = r.spatial(dnnl_query_padding_l, padding_begin, image);
    op.padding_end = r.spatial(dnnl_query_padding_r,
                               padding_end != nullptr ? padding_end : padding_begin, image);
  }
};

}  // namespace treadle::onednn
