#include <cmath>

#include "benchdnn/attributes.hpp"
#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {
namespace {

ReductionAlg read_reduction_alg(std::string_view text) {
  Items names;
  for (int alg = 0; alg <= static_cast<int>(ReductionAlg::norm_lp_power_p_sum); ++alg) {
    names.push_back(name(static_cast<ReductionAlg>(alg)));
  }
  constexpr std::string_view prefix = "reduction_";
  if (lowercase(text).starts_with(prefix)) text.remove_prefix(prefix.size());
  return static_cast<ReductionAlg>(read_choice(text, names));
}

Case make_reduction(Combination& given) {
  const auto [dims, kept] = read_two_shapes(given.descriptor);
  Reduction op{.src = tensor(dims, read_type(given["sdt"]).value_or(DType::f32), given["stag"]),
               .alg = read_reduction_alg(given["alg"]),
               .p = read_float(given["p"]),
               .epsilon = read_float(given["eps"])};
  op.dst = tensor(kept, read_type(given["ddt"]).value_or(DType::f32), given["dtag"], op.src);
  op.post_ops = read_post_ops(given, op.dst);

  Case problem{.op = op};
  const std::int64_t count = op.src.elements() / std::max<std::int64_t>(op.dst.elements(), 1);
  problem.takes_special_values = count < 100;
  if (op.alg == ReductionAlg::mul && count > 16) {
    // Factors that leave a product within the range of its type.
    const bool whole = is_integer(op.src.dtype());
    problem.draws["src"] = [=](const Dims&, std::uint64_t bits) {
      const double sign = (bits & 1) != 0 && op.src.dtype() != DType::u8 ? -1 : 1;
      if (whole) return (bits >> 1) % count < 4 ? sign * 3 : sign;
      return sign * std::exp2((std::ldexp(bits >> 11, -53) - 0.5) * 8 / std::sqrt(count));
    };
  }
  return problem;
}

}  // namespace

Driver reduction_driver() {
  return {{{"sdt", "f32", valid<read_type>},
           {"ddt", "f32", valid<read_type>},
           {"stag", "abx", check_tag},
           {"dtag", "any", check_tag},
           {"alg", "sum", valid<read_reduction_alg>},
           {"p", "1", valid<read_float>},
           {"eps", "0", valid<read_float>}},
          make_reduction};
}

}  // namespace treadle::cli::benchdnn
