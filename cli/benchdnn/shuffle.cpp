#include "benchdnn/attributes.hpp"
#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {
namespace {

Case make_shuffle(Combination& given) {
  // In both directions the lists name the input, then the output.
  const DataTensors tensors = read_data_tensors(given, read_dims(given.descriptor), true);
  const int axis = read_int32(given["axis"]);
  const std::int64_t group_size = read_size(given["group"]);
  if (!read_direction(given["dir"]).forward) {
    return {.op = ShuffleBackward{tensors.src, tensors.dst, axis, group_size}};
  }
  return {
      .op = Shuffle{tensors.src, tensors.dst, axis, group_size, read_post_ops(given, tensors.dst)}};
}

}  // namespace

Driver shuffle_driver() {
  return {{{"dir", "FWD_D", valid<read_direction>},
           {"dt", "f32", each_valid<read_type, 2>},
           {"tag", "abx", each_valid<check_tag, 2>},
           {"group", "1", valid<read_size>},
           {"axis", "1", valid<read_int32>}},
          make_shuffle};
}

}  // namespace treadle::cli::benchdnn
