#include "benchdnn/norm.hpp"

namespace treadle::cli::benchdnn {
namespace {

Case make_group_norm(Combination& given) {
  const Keys keys(given.descriptor, {"g", "mb", "ic", "id", "ih", "iw", "eps"});
  const Dims dims = read_image(given, keys);
  const std::int64_t groups = keys.size("g");
  const float epsilon = keys.real("eps", default_epsilon);
  return read_direction(given["dir"]).forward
             ? norm_case(given, dims, GroupNorm{.groups = groups, .epsilon = epsilon})
             : norm_case(given, dims, GroupNormBackward{.groups = groups, .epsilon = epsilon});
}

}  // namespace

Driver group_norm_driver() {
  return {norm_options(check_norm_flags<>, {{"mb", "0", valid<read_size>}}), make_group_norm};
}

}  // namespace treadle::cli::benchdnn
