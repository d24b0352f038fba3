// What the drivers of the normalizations share.
#pragma once

#include "benchdnn/attributes.hpp"
#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {

inline constexpr float default_epsilon = 1.0F / 16;  // benchdnn's, not the library's.

/// Checks --flags: G, C, H and S, and the driver's own letters.
template <char... Own>
void check_norm_flags(std::string_view flags) {
  const std::string letters{'G', 'C', 'H', 'S', Own...};
  if (flags.find_first_not_of(letters) != std::string_view::npos) {
    bad_value("'{}' must be made of the letters {}", flags, letters);
  }
}

inline bool has_flag(Combination& given, char letter) {
  return given["flags"].find(letter) != std::string_view::npos;
}

/// Batch, channels and space.
inline Dims read_image(Combination& given, const Keys& keys) {
  Dims dims{read_batch(given, keys.size("mb", 2)), keys.size("ic")};
  for (const std::int64_t size : keys.spatial('i')) dims.push_back(size);
  return dims;
}

/// Fills in the tensors of an operation that has what is particular to it. Post-ops that it has
/// come before those of the options.
template <class Op>
Case norm_case(Combination& given, const Dims& dims, Op op) {
  const Direction direction = read_direction(given["dir"]);
  const auto [src, dst, diff_src] = read_data_tensors(given, dims, direction.forward);
  const auto flag = [&](char letter) { return has_flag(given, letter); };
  op.src = src;
  op.statistics = flag('G') ? Statistics::supplied : Statistics::computed;
  op.parameter_type = read_type(given["ss_dt"]).value_or(DType::f32);

  Case problem;
  problem.takes_special_values = false;
  if (flag('C')) problem.optional.insert("scale");
  if constexpr (requires { op.diff_src; }) {
    op.diff_dst = dst;
    op.diff_src = diff_src;
    if (flag('S') || (direction.weights && flag('C'))) problem.optional.insert("diff_scale");
    if (direction.weights && flag('H')) problem.optional.insert("diff_shift");
    read_in_place(given, dst, diff_src, problem);
  } else {
    op.dst = dst;
    for (const PostOp& post_op : read_post_ops(given, dst)) op.post_ops.push_back(post_op);
    read_quantization(given, {{"src", src, op.src_quantization}, {"dst", dst, op.dst_quantization}},
                      problem);
    if (flag('H')) problem.optional.insert("shift");
    if (direction.training && !flag('G')) problem.optional.insert({"mean", "variance"});
    if (flag('S')) problem.skip = "flag S is for the backward pass";
    read_in_place(given, src, dst, problem);
  }
  problem.op = op;
  return problem;
}

/// The options that every normalization has, and then the driver's own.
inline std::vector<Option> norm_options(void (*check_flags)(std::string_view),
                                        std::initializer_list<Option> own) {
  std::vector<Option> options{{"dir", "FWD_D", valid<read_direction>},
                              {"dt", "f32", each_valid<read_type, 3>},
                              {"ss_dt", "f32", valid<read_type>},
                              {"tag", "abx", each_valid<check_tag, 3>},
                              {"flags", "", check_flags}};
  options.insert(options.end(), own);
  options.push_back({"inplace", "false", valid<read_bool>});
  return options;
}

}  // namespace treadle::cli::benchdnn
