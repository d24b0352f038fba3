#include "benchdnn/attributes.hpp"
#include "benchdnn/window.hpp"

namespace treadle::cli::benchdnn {
namespace {

ResamplingAlg read_resampling_alg(std::string_view text) {
  return static_cast<ResamplingAlg>(
      read_choice(text, {"nearest", "linear", "resampling_nearest", "resampling_linear"}) % 2);
}

Coordinates read_coordinates(std::string_view text) {
  return static_cast<Coordinates>(read_choice(text, {"half_pixel", "align_corners", "asymmetric"}));
}

Case make_resampling(Combination& given) {
  const Keys keys(given.descriptor, {"mb", "ic", "id", "ih", "iw", "od", "oh", "ow"});
  for (const char letter : {'d', 'h', 'w'}) {
    if (keys.has(std::string{'i', letter}) != keys.has(std::string{'o', letter})) {
      bad_value("the descriptor must give both or neither of i{} and o{}", letter, letter);
    }
  }
  const Items tags = read_items(given["tag"], 2);
  const TensorDesc src = tensor(read_image_dims(given, keys, keys.spatial('i')),
                                read_type(given["sdt"]).value_or(DType::f32), tags[0]);
  const TensorDesc dst =
      tensor(read_image_dims(given, keys, keys.spatial('o')),
             read_type(given["ddt"]).value_or(DType::f32), nth_tag(tags, 1), src);
  const ResamplingAlg alg = read_resampling_alg(given["alg"]);
  const Coordinates coordinates = read_coordinates(given["coordinates"]);
  if (read_direction(given["dir"]).forward) {
    return {Resampling{src, dst, {}, alg, coordinates, read_post_ops(given, dst)}};
  }
  Case problem{ResamplingBackward{src, dst, {}, alg, coordinates}};
  // Huge values would overflow a sum along one axis before another's weight brings it down.
  problem.takes_special_values = alg == ResamplingAlg::nearest;
  return problem;
}

}  // namespace

Driver resampling_driver() {
  return {{{"dir", "FWD_D", valid<read_direction>},
           {"sdt", "f32", valid<read_type>},
           {"ddt", "f32", valid<read_type>},
           {"tag", "abx", each_valid<check_tag, 2>},
           {"alg", "nearest", valid<read_resampling_alg>},
           {"coordinates", "half_pixel", valid<read_coordinates>},
           {"mb", "0", valid<read_size>}},
          make_resampling};
}

}  // namespace treadle::cli::benchdnn
