#include "gpu/vendor_rules.hpp"

#include <algorithm>

#include "gpu/tile_chain.hpp"
#include "math/rounding_up.hpp"

namespace treadle::detail::gpu::vendor {
namespace {

using Form = ContractionProblem::Form;

/// Below so many multiplications a call is mostly its launch, which costs the libraries more. It
/// also spares small models the time that they take to load.
constexpr double least_work = 0x1p25;

/// The products, but for a bias's gradient; none if they are too little work.
std::vector<Product> large_products(const ContractionProblem& problem) {
  if (product_obstacle(problem) != nullptr) return {};
  std::vector<Product> products = lower(problem);
  std::erase_if(products, [](const Product& product) { return product.is_bias_gradient(); });
  double work = 0;
  for (const Product& product : products) work += tensor::multiplications(product);
  return work < least_work ? std::vector<Product>{} : products;
}

bool needs_f32(const ContractionProblem& problem) {
  return problem.desc(problem.a.slot).dtype() == DType::f32 && problem.math == MathMode::strict;
}

}  // namespace

bool has_bias_alone(const ContractionProblem& problem) {
  const Chain& chain = problem.chain;
  if (chain.size() != 1 || chain[0].action != Action::binary || chain[0].binary != BinaryAlg::add ||
      problem.is_integer() || product_obstacle(problem) != nullptr) {
    return false;
  }
  const std::vector<Product> products = lower(problem);
  // An operand of dst's size may be dst itself.
  if (products.size() != 1 ||
      problem.desc(chain[0].operand.slot).dims() == problem.desc(problem.dst).dims())
    return false;
  const tensor::TileTensor bias = tensor::TileChain(problem, products[0]).operands[0];
  return bias.access.type == products[0].dst.type && tensor::is_constant(bias.batch) &&
         tensor::is_constant(bias.rows) && bias.columns.size() == 1 && bias.columns[0].stride == 1;
}

bool prefers_cublaslt(const ContractionProblem& problem) {
  const std::vector<Product> products = large_products(problem);
  if (products.size() != 1 || !products[0].is_plain()) return false;
  const Product& product = products[0];
  const std::int64_t narrow = std::min(product.rows[0].size, product.columns.size);
  if (needs_f32(problem)) {
    // Without tensor cores it is a third faster on large matrices, which pays for a map after long
    // sums. It is up to ten times slower on those that give few multiprocessors a tile.
    return narrow >= 64 && tensor::multiplications(product) >= 0x1p19 * product.terms[0].size &&
           product.terms[0].size >= 64 &&
           (problem.chain.empty() || product.terms[0].size >= 512 || has_bias_alone(problem));
  }
  // It has more shapes of tile and starts sooner, but is slow on unaligned factors. Those are worth
  // a copy unless their rows are few.
  using tensor::Fetch;
  const std::int64_t pitch = std::max(product.rows[0].dst, product.columns.dst);
  const bool is_aligned = tensor::fetch_of_a(product) != Fetch::elements &&
                          tensor::fetch_of_b(product) != Fetch::elements &&
                          pitch * size_of(product.dst.type) % tensor::unit_bytes == 0;
  return product.a.type != DType::f32 && (is_aligned || (narrow <= 16 && !problem.is_integer())) &&
         (problem.chain.empty() || has_bias_alone(problem));
}

bool prefers_square_tiles(const tensor::Facts& facts, const Product& product, int parts) {
  constexpr std::int64_t side = 128;
  const std::int64_t rows = product.rows[0].size;
  const std::int64_t columns = product.columns.size;
  const std::int64_t tiles =
      count(product.batch) * divide_up(rows, side) * divide_up(columns, side);
  // They read a third less from the second-level cache. On long sums that pays for joining the
  // parts, as long as one wave has them all.
  return facts.has_wgmma && size_of(product.a.type) == 2 && std::min(rows, columns) >= side &&
         product.terms[0].size > std::int64_t{8192} * parts &&
         2 * tiles * parts <= facts.multiprocessors;
}

bool prefers_cudnn(const ContractionProblem& problem) {
  const std::vector<Product> products = large_products(problem);
  // It is twice as fast as our kernels with channels first, and far slower with them last.
  return !products.empty() && needs_f32(problem) &&
         problem.desc(problem.a.slot).strides()[1] != 1 &&
         (problem.chain.empty() || count(products[0].terms) >= 512);
}

}  // namespace treadle::detail::gpu::vendor
