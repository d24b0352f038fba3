#include "benchdnn/attributes.hpp"
#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {
namespace {

constexpr float default_epsilon = 1.0F / 16;  // benchdnn's, not the library's.

void check_flags(std::string_view flags) {
  if (flags.find_first_not_of("GCHS") != std::string_view::npos) {
    bad_value("'{}' must be made of the letters G, C, H and S", flags);
  }
}

Case make(Combination& given) {
  const Keys keys(given.descriptor, {"g", "mb", "ic", "id", "ih", "iw", "eps"});
  Dims dims{read_batch(given, keys.size("mb", 2)), keys.size("ic")};
  for (const std::int64_t size : keys.spatial('i')) dims.push_back(size);

  const auto flag = [&](char letter) {
    return given["flags"].find(letter) != std::string_view::npos;
  };
  const auto common = [&](auto op) {
    op.groups = keys.size("g");
    op.epsilon = keys.real("eps", default_epsilon);
    op.statistics = flag('G') ? Statistics::supplied : Statistics::computed;
    op.parameter_type = read_type(given["ss_dt"]).value_or(DType::f32);
    return op;
  };
  const Direction direction = read_direction(given["dir"]);
  const auto [src, dst, diff_src] = read_data_tensors(given, dims, direction.forward);

  Case problem;
  problem.takes_special_values = false;
  if (flag('C')) problem.optional.insert("scale");
  if (direction.forward) {
    GroupNorm op = common(GroupNorm{.src = src, .dst = dst, .post_ops = read_post_ops(given, dst)});
    read_quantization(given, {{"src", src, op.src_quantization}, {"dst", dst, op.dst_quantization}},
                      problem);
    if (flag('H')) problem.optional.insert("shift");
    if (direction.training && !flag('G')) problem.optional.insert({"mean", "variance"});
    if (flag('S')) problem.skip = "flag S is for the backward pass";
    read_in_place(given, src, dst, problem);
    problem.op = op;
  } else {
    if (flag('S') || (direction.weights && flag('C'))) problem.optional.insert("diff_scale");
    if (direction.weights && flag('H')) problem.optional.insert("diff_shift");
    read_in_place(given, dst, diff_src, problem);
    problem.op = common(GroupNormBackward{.src = src, .diff_dst = dst, .diff_src = diff_src});
  }
  return problem;
}

}  // namespace

Driver group_norm_driver() {
  return {{{"dir", "FWD_D", valid<read_direction>},
           {"dt", "f32", each_valid<read_type, 3>},
           {"ss_dt", "f32", valid<read_type>},
           {"tag", "abx", each_valid<check_tag, 3>},
           {"flags", "", check_flags},
           {"mb", "0", valid<read_size>},
           {"inplace", "false", valid<read_bool>}},
          make};
}

}  // namespace treadle::cli::benchdnn
