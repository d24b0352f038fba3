// The cuda engine's lists for matmul, inner product, convolution and deconvolution.

#include "composed/contraction.hpp"
#include "gpu/contraction_entries.hpp"
#include "gpu/cuda/tensor/entries.hpp"
#include "gpu/cuda/vendor/entries.hpp"

namespace treadle::detail::gpu {
namespace {

constexpr Entry<ContractionProblem> contraction_list[] = {
    {"cublaslt", vendor::plan_cublaslt},
    {"cudnn", vendor::plan_cudnn},
    {"few_channels", tensor::plan_few_channels},
    {"wgmma", tensor::plan_wgmma},
    {"staged", tensor::plan_staged},
    {"mma", tensor::plan_mma},
    {"depthwise", plan_depthwise},
    {"gemm", plan_gemm},
    {"direct", plan_direct},
    {"composed", composed::plan_contraction},
};

constexpr Entry<PeakProblem> peak_list[] = {
    {"wgmma", tensor::plan_wgmma_peak},
    {"mma", tensor::plan_mma_peak},
    {"gemm", gemm::plan_peak},
};

}  // namespace

void add_nvidia_lists(Lists& lists) {
  lists.add(contraction_list);
  lists.add(peak_list);
}

}  // namespace treadle::detail::gpu
