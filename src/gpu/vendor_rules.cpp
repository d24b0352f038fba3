#include "gpu/vendor_rules.hpp"

namespace treadle::detail::gpu::vendor {
namespace {

bool is_strict_f32(const ContractionProblem& problem) {
  return problem.desc(problem.a.slot).dtype() == DType::f32 &&
         problem.desc(problem.b.slot).dtype() == DType::f32 && problem.math == MathMode::strict;
}

}  // namespace

bool prefers_cublaslt(const tensor::Facts&, const ContractionProblem& problem) {
  return is_strict_f32(problem);
}

bool prefers_cudnn(const ContractionProblem& problem) { return is_strict_f32(problem); }

}  // namespace treadle::detail::gpu::vendor
