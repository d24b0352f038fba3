// The CPU's lists for matmul, inner product, convolution and deconvolution, and which kernel
// takes a problem.

#include <algorithm>
#include <utility>

#include "composed/contraction.hpp"
#include "cpu/contraction_slide_plan.hpp"
#include "cpu/lists.hpp"

namespace treadle::detail::cpu {
namespace {

using namespace gemm;

/// Exchanges rows and columns, and with them the factors. The rows' outer axes become batches.
/// `row_loops` and `column_loop` keep their axes, so each then describes the other.
void turn(Product& product) {
  const Extent row = product.rows[0];
  const Extent column = product.columns;
  std::vector<Loop>& loops = product.row_loops;
  auto outer = loops.begin();
  for (std::int64_t size = 1; size < row.size; ++outer) size *= outer->size;
  product.batch_loops.insert(product.batch_loops.begin(), outer, loops.end());
  loops.erase(outer, loops.end());
  product.batch.insert(product.batch.begin(), product.rows.begin() + 1,
                       std::ranges::find(product.rows, 1, &Extent::size));
  product.rows = {Extent{column.size, column.b, 0, column.dst}};
  product.columns = {row.size, 0, row.a, row.dst};
  std::swap(product.a, product.b);
  for (Extent& axis : product.terms) std::swap(axis.a, axis.b);
  for (Extent& axis : product.batch) std::swap(axis.a, axis.b);
}

bool can_turn(const ContractionProblem& problem, const Product& product) {
  return !problem.is_integer() && product.bounds.guards == 0 && product.packing.columns == 0 &&
         product.rows[0].size > 1;
}

Answer plan_depthwise(const Planner& planner, const ContractionProblem& problem) {
  if (!problem.is_depthwise()) return "it is not depthwise";
  return plan_slides(planner, problem);
}

Answer plan_few_channels(const Planner& planner, const ContractionProblem& problem) {
  if (problem.is_depthwise()) return "it is depthwise";
  return plan_slides(planner, problem);
}

Answer plan_few_rows(const Planner& planner, const ContractionProblem& problem) {
  if (const char* obstacle = product_obstacle(problem)) return obstacle;
  const CpuDevice& device = device_of(planner);
  std::vector<Product> products = lower(problem);
  Scheme scheme = Scheme::dots;
  for (Product& product : products) {
    if (product.is_bias_gradient()) continue;
    // Few columns would leave the lanes empty.
    if (can_turn(problem, product) && 2 * product.columns.size <= device.contraction.lanes &&
        product.rows[0].size > 16 && product.row_loops.size() == 1) {
      turn(product);
    }
    if (problem.is_integer() || (product.b.type > DType::f16 && product.b.type != DType::s8)) {
      return "the weights are not f32, bf16, f16 or, with a floating-point source, s8";
    }
    if (product.packing.columns > 0) return "the weights are packed";
    const bool has_lines = product.columns.b == 1 && product.columns.size >= 64;
    if (has_lines) scheme = Scheme::sweeps;
    if (!has_lines && (product.terms[0].b != 1 || product.terms[0].size < 64)) {
      return "the weights have no contiguous runs of 64 terms or columns";
    }
    if (count(product.rows) > most_few_rows(machine_of(device), product, scheme)) {
      return "it has too many rows";
    }
  }
  return blocked_routine(device, problem, products, scheme);
}

/// Whether the sliding kernels would make up for copying the tensors to channels last.
bool prefers_copies(const ContractionKernels& kernels, const ContractionProblem& problem) {
  if (problem.groups < 4) return false;
  const TensorDesc& a = problem.desc(problem.a.slot);
  return a.elements() > 0 && a.strides()[1] != 1 && problem.other_channels() <= kernels.lanes / 2 &&
         choose_spread(kernels, problem);
}

/// Whether a product fills enough of AMX's tiles to make up for setting them up, and for copying
/// plain weights, which `few_rows` reads in place.
bool fills_tiles(const Product& product) {
  if (product.is_bias_gradient()) return true;
  const std::int64_t least_rows = product.packing.columns > 0 ? 2
                                  : product.terms[0].b == 1   ? 6
                                                              : 14;
  const std::int64_t rows = count(product.rows);
  const std::int64_t terms = count(product.terms);
  return rows >= least_rows && terms >= amx_side && 2 * product.columns.size > amx_side &&
         1.0 * rows * terms * product.columns.size >= 0x1p14;
}

Answer plan_scheme(const Planner& planner, const ContractionProblem& problem, Scheme scheme) {
  if (const char* obstacle = product_obstacle(problem)) return obstacle;
  const CpuDevice& device = device_of(planner);
  const ContractionKernels& kernels = device.contraction;
  if (prefers_copies(kernels, problem)) return "its groups are small, and faster on channels last";
  std::vector<Product> products = lower(problem);
  for (Product& product : products) {
    if (product.is_bias_gradient()) continue;
    const auto [columns, terms] = product.packing;
    if (columns > 0 && (columns % kernels.lanes != 0 || columns > kernels.widest_panel ||
                        terms != terms_in(choose_word(kernels, problem)))) {
      return "the weights are packed for another kernel";
    }
    if (can_turn(problem, product) && gains_by_turning(kernels, product)) turn(product);
  }
  if (scheme == Scheme::amx && !std::ranges::all_of(products, fills_tiles))
    return "it is too small";
  return blocked_routine(device, problem, products, scheme);
}

Answer plan_amx(const Planner& planner, const ContractionProblem& problem) {
  const CpuDevice& device = device_of(planner);
  if (amx_kernels(device.target, choose_word(device.contraction, problem)).multiply == nullptr) {
    return "it needs AMX, and bf16 factors, or 8-bit integers with s8 weights that have no zero "
           "point";
  }
  return plan_scheme(planner, problem, Scheme::amx);
}

Answer plan_panels(const Planner& planner, const ContractionProblem& problem) {
  return plan_scheme(planner, problem, Scheme::panels);
}

constexpr Entry<ContractionProblem> contraction_list[] = {
    {"depthwise", plan_depthwise},
    {"few_channels", plan_few_channels},
    {"amx", plan_amx},
    {"few_rows", plan_few_rows},
    {"gemm", plan_panels},
    {"composed", composed::plan_contraction},
};
constexpr Entry<PeakProblem> peak_list[] = {{"amx", plan_amx_peak}, {"gemm", plan_peak}};

}  // namespace

void add_contraction_lists(Lists& lists) {
  lists.add(contraction_list);
  lists.add(peak_list);
}

}  // namespace treadle::detail::cpu
