#include "ops/resampling.hpp"

#include <numeric>

#include "ops/window.hpp"

namespace treadle::detail {
namespace {

using window::Named;

template <class Op>
void complete_sizes(const Rules& rules, Op& op, Named src, Named dst) {
  window::check_image(rules, src);
  if (op.alg > ResamplingAlg::linear) {
    invalid("{}: alg is {}; it must be nearest or linear", rules.primitive,
            static_cast<int>(op.alg));
  }
  if (op.coordinates > Coordinates::asymmetric) {
    invalid("{}: coordinates is {}; it must be half_pixel, align_corners or asymmetric",
            rules.primitive, static_cast<int>(op.coordinates));
  }
  window::check_count(rules, "size", op.size, src);
  for (int axis = 0; axis < op.size.size(); ++axis) {
    if (op.size[axis] < 0) {
      invalid("{}: size[{}] is {}; it must be at least 0", rules.primitive, axis, op.size[axis]);
    }
  }
  if (op.size.size() == 0 && src.desc.rank() > 2) {
    if (!dst.desc.given()) {
      invalid("{}: {} and size are missing; one must be given", rules.primitive, dst.name);
    }
    window::check_image(rules, dst);
    op.size = window::space_of(dst.desc);
  }
  window::complete_output(rules, src, dst, op.size);
  window::check_ratio(rules, src, dst);
}

window::Mapping mapping(ResamplingAlg alg, Coordinates coordinates, std::int64_t in,
                        std::int64_t out) {
  window::Mapping axis{.src_size = in, .dst_size = out};
  if (in == out || out == 0) return axis;
  if (coordinates == Coordinates::align_corners) {
    if (in == 1 || out == 1) {
      coordinates = Coordinates::asymmetric;  // Both put every position at 0.
    } else {
      --in;
      --out;
    }
  }
  // Position o lies at (scale * o + low) / divisor. The factor 2 makes halves whole.
  const std::int64_t common = std::gcd(in, out);
  axis.scale = 2 * (in / common);
  axis.divisor = 2 * (out / common);
  if (coordinates == Coordinates::half_pixel) axis.low = (axis.scale - axis.divisor) / 2;
  if (alg == ResamplingAlg::linear) {
    axis.high = axis.low + axis.divisor - 1;
    axis.weighting = window::Weighting::linear;
  } else {
    if (coordinates != Coordinates::asymmetric) axis.low += axis.divisor / 2;
    axis.high = axis.low;
  }
  return axis;
}

template <class Op>
std::vector<window::Mapping> mappings(const Op& op, const TensorDesc& src) {
  std::vector<window::Mapping> space;
  for (int axis = 0; axis < op.size.size(); ++axis) {
    space.push_back(mapping(op.alg, op.coordinates, src.dims()[axis + 2], op.size[axis]));
    space.back().backward = std::is_same_v<Op, ResamplingBackward>;
  }
  return space;
}

template <class Op>
std::string shared_line(const Op& op, std::string_view direction, const TensorDesc& src,
                        const TensorDesc& dst, const std::string& attributes) {
  constexpr std::string_view coordinates[] = {"", " --coordinates=align_corners",
                                              " --coordinates=asymmetric"};
  return text("--resampling --dir={} --sdt={} --ddt={} --tag={}:{} --alg={}{}{} {}{}", direction,
              name(src.dtype()), name(dst.dtype()), tag_text(src), tag_text(dst),
              op.alg == ResamplingAlg::linear ? "linear" : "nearest",
              coordinates[static_cast<int>(op.coordinates)], attributes, window::image_text(src),
              window::space_text('o', op.size));
}

}  // namespace

Resampling Traits<Resampling>::complete(Resampling op) {
  const Rules rules{name};
  complete_sizes(rules, op, {"src", op.src}, {"dst", op.dst});
  rules.post_ops(op.post_ops, op.dst);
  return op;
}

Arguments Traits<Resampling>::arguments(const Resampling& op) {
  return with_post_ops({window::gathered("src", op.src), output("dst", op.dst)}, op.post_ops);
}

WindowProblem Traits<Resampling>::problem(const Resampling& op, const Arguments& arguments) {
  ChainBuilder builder(arguments);
  builder.post_ops(op.post_ops, post_ops, dst);
  return {.tensors = arguments,
          .src = src,
          .dst = dst,
          .space = mappings(op, op.src),
          .initial = -0.0F,
          .chain = std::move(builder.chain)};
}

std::string Traits<Resampling>::line(const Resampling& op, Slots) {
  return shared_line(op, "FWD_D", op.src, op.dst, post_ops_text(op.post_ops));
}

ResamplingBackward Traits<ResamplingBackward>::complete(ResamplingBackward op) {
  const Rules rules{name};
  complete_sizes(rules, op, {"diff_src", op.diff_src}, {"diff_dst", op.diff_dst});
  rules.floating("diff_src", op.diff_src.dtype());
  rules.floating("diff_dst", op.diff_dst.dtype());
  return op;
}

Arguments Traits<ResamplingBackward>::arguments(const ResamplingBackward& op) {
  return {window::gathered("diff_dst", op.diff_dst), output("diff_src", op.diff_src)};
}

WindowProblem Traits<ResamplingBackward>::problem(const ResamplingBackward& op,
                                                  const Arguments& arguments) {
  return {
      .tensors = arguments, .src = diff_dst, .dst = diff_src, .space = mappings(op, op.diff_src)};
}

std::string Traits<ResamplingBackward>::line(const ResamplingBackward& op, Slots) {
  return shared_line(op, "BWD_D", op.diff_src, op.diff_dst, "");
}

}  // namespace treadle::detail
