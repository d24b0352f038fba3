#include "benchdnn/attributes.hpp"
#include "benchdnn/window.hpp"

namespace treadle::cli::benchdnn {
namespace {

constexpr float default_alpha = 1.0F / 8192;  // benchdnn's, not the library's.

LrnAlg read_lrn_alg(std::string_view text) {
  return static_cast<LrnAlg>(read_choice(text, {"ACROSS", "WITHIN"}));
}

Case make_lrn(Combination& given) {
  const Keys keys(given.descriptor, {"mb", "ic", "id", "ih", "iw", "ls", "alpha", "beta", "k"});
  const auto common = [&](auto op) {
    op.alg = read_lrn_alg(given["alg"]);
    op.size = keys.size("ls", op.size);
    op.alpha = keys.real("alpha", default_alpha);
    op.beta = keys.real("beta", op.beta);
    op.k = keys.real("k", op.k);
    op.full_window = read_bool(given["full-window"]);
    return op;
  };
  const bool forward = read_direction(given["dir"]).forward;
  const auto [src, dst, diff_src] =
      read_data_tensors(given, read_image_dims(given, keys, keys.spatial('i')), forward);

  Case problem;
  problem.takes_special_values = false;
  if (forward) {
    problem.op = common(Lrn{.src = src, .dst = dst, .post_ops = read_post_ops(given, dst)});
  } else {
    problem.op = common(LrnBackward{.src = src, .diff_dst = dst, .diff_src = diff_src});
  }
  return problem;
}

}  // namespace

Driver lrn_driver() {
  return {{{"dir", "FWD_D", valid<read_direction>},
           {"dt", "f32", each_valid<read_type, 3>},
           {"tag", "abx", each_valid<check_tag, 3>},
           {"alg", "ACROSS", valid<read_lrn_alg>},
           {"full-window", "false", valid<read_bool>},
           {"mb", "0", valid<read_size>}},
          make_lrn};
}

}  // namespace treadle::cli::benchdnn
