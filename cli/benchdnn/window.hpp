// What the drivers of pooling, resampling and LRN share.
#pragma once

#include "benchdnn/driver.hpp"

namespace treadle::cli::benchdnn {

/// The batch, the channels, and then `space`.
inline Dims read_image_dims(Combination& given, const Keys& keys,
                            const std::vector<std::int64_t>& space) {
  Dims dims{read_batch(given, keys.size("mb", 2)), keys.size("ic")};
  for (const std::int64_t size : space) dims.push_back(size);
  return dims;
}

/// Item i of --tag, which repeats the first if it is left out.
inline std::string_view nth_tag(const Items& tags, std::size_t i) {
  return tags[i < tags.size() ? i : 0];
}

}  // namespace treadle::cli::benchdnn
