// Functions that exist only so that programs load. None reads its arguments, so one definition
// serves every signature; that is why this file sees none of their declarations.

#include "status.hpp"

#define TREADLE_ABSENT(function, what)                                                     \
  extern "C" DNNL_API dnnl_status_t function() {                                           \
    return treadle::onednn::report(#function, dnnl_unimplemented, "Treadle has no " what); \
  }

TREADLE_ABSENT(dnnl_memory_desc_create_with_coo_encoding, "sparse tensors")
TREADLE_ABSENT(dnnl_memory_desc_create_with_csr_encoding, "sparse tensors")
TREADLE_ABSENT(dnnl_memory_desc_create_with_grouped_encoding, "sparse tensors")
TREADLE_ABSENT(dnnl_memory_desc_create_with_packed_encoding, "sparse tensors")
TREADLE_ABSENT(dnnl_augru_forward_primitive_desc_create, "AUGRU cell")
TREADLE_ABSENT(dnnl_augru_backward_primitive_desc_create, "AUGRU cell")
TREADLE_ABSENT(dnnl_lbr_augru_forward_primitive_desc_create, "AUGRU cell")
TREADLE_ABSENT(dnnl_lbr_augru_backward_primitive_desc_create, "AUGRU cell")
TREADLE_ABSENT(dnnl_primitive_create_from_cache_blob, "cache blobs")
TREADLE_ABSENT(dnnl_primitive_get_cache_blob, "cache blobs")
TREADLE_ABSENT(dnnl_query_profiling_data, "stream profiling")
TREADLE_ABSENT(dnnl_reset_profiling, "stream profiling")
TREADLE_ABSENT(dnnl_sycl_interop_memory_set_buffer, "SYCL buffers, only USM")

// The Graph and thread-pool functions, as the installed headers list them.
#include "absent.inc"
