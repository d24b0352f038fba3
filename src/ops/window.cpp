#include "ops/window.hpp"

namespace treadle::detail::window {

void check_image(const Rules& rules, Named image) {
  rules.tensor(image.name, image.desc);
  if (image.desc.rank() < 2 || image.desc.rank() > 5) {
    invalid("{}: {} has {} axes; it must have 2 to 5: batch, channels and space", rules.primitive,
            image.name, image.desc.rank());
  }
}

Dims space_of(const TensorDesc& desc) {
  return std::span(desc.dims().begin() + 2, desc.dims().end());
}

void check_count(const Rules& rules, const char* name, const Dims& values, Named src) {
  if (values.size() != 0 && values.size() != src.desc.rank() - 2) {
    invalid("{}: {} has {} values; it must have one for each of {}'s {} spatial axes, or none",
            rules.primitive, name, values.size(), src.name, src.desc.rank() - 2);
  }
}

void complete_output(const Rules& rules, Named src, Named dst, const Dims& space) {
  Dims dims = src.desc.dims();
  for (int axis = 0; axis < std::min(space.size(), dims.size() - 2); ++axis) {
    dims[axis + 2] = space[axis];
  }
  if (!dst.desc.given()) dst.desc = src.desc.dense(dims, src.desc.dtype());
  rules.tensor(dst.name, dst.desc);
  rules.same_dims(dst.name, dst.desc, "the result", dims);
}

void check_ratio(const Rules& rules, Named src, Named dst) {
  for (int axis = 2; axis < src.desc.rank(); ++axis) {
    const std::int64_t in = src.desc.dims()[axis];
    const std::int64_t out = dst.desc.dims()[axis];
    if (in == 0 && out > 0) {
      invalid("{}: {} has the shape {}; axis {} must not be empty, since {}'s is not",
              rules.primitive, src.name, to_string(src.desc.dims()), axis, dst.name);
    }
    // Positions are worked out in 64-bit integers.
    if (static_cast<double>(in) * static_cast<double>(out) > 0x1p60) {
      fail(ErrorCode::limit_exceeded,
           "{}: axis {} has the sizes {} and {}; their product's limit is 2^60", rules.primitive,
           axis, in, out);
    }
  }
}

Argument gathered(const char* name, const TensorDesc& desc) {
  return {name, desc, desc.given() ? Use::input : Use::none};
}

std::string space_text(char prefix, const Dims& values) {
  std::string keys;
  for (int axis = 0; axis < values.size(); ++axis) {
    keys += text("{}{}{}", prefix, "dhw"[axis + 3 - values.size()], values[axis]);
  }
  return keys;
}

std::string image_text(const TensorDesc& desc) {
  return text("mb{}ic{}{}", desc.dims()[0], desc.dims()[1], space_text('i', space_of(desc)));
}

}  // namespace treadle::detail::window
