// Random problems of pooling, resampling and LRN.

#include <algorithm>

#include "draft.hpp"
#include "ops/pooling.hpp"

namespace treadle::cli {
namespace {

/// Images of up to four channels have kernels of their own.
Dims draw_image(Draft& d, std::int64_t share) {
  const int rank = std::max(d.image_rank(), d.one_in(4) ? 2 : 3);
  Dims dims = d.dims(rank, share);
  if (rank > 2 && dims[1] > 4 && d.one_in(4)) {
    const std::int64_t channels = d.between(1, 4);
    dims[rank - 1] *= dims[1] / channels;
    dims[1] = channels;
  }
  return dims;
}

/// The members of a pooling's window, with the axes of its tensors.
struct PoolingWindow {
  Dims kernel;
  Dims strides;
  Dims gaps;
  Dims begin;
  Dims end;
};

/// Sets dst's size too.
PoolingWindow draw_window(Draft& d, const Dims& src, bool ceil_mode, Dims& dst) {
  PoolingWindow w{src, src, src, src, src};
  const std::int64_t usual_kernel = d.pick({2, 2, 3, 3, 3, 5});
  const std::int64_t usual_stride = d.pick({1, 2, 2, usual_kernel});
  const std::int64_t usual_padding = d.pick({0, usual_kernel / 2});
  for (int axis = 2; axis < src.size(); ++axis) {
    const std::int64_t in = src[axis];
    const std::int64_t kernel = d.odd() ? d.size(d.one_in(4) ? in : 9) : usual_kernel;
    const std::int64_t gap = d.odd() ? d.below(3) : 0;
    const std::int64_t extent = (kernel - 1) * (gap + 1) + 1;
    const auto padding = [&] {
      return d.odd() ? d.between(ceil_mode ? 0 : -2, std::min<std::int64_t>(extent + 1, 9))
                     : usual_padding;
    };
    w.kernel[axis] = kernel;
    w.gaps[axis] = gap;
    // Long windows move far, which keeps the reference's time down.
    w.strides[axis] = std::max(d.odd() ? d.between(1, 5) : usual_stride, kernel / 4);
    w.begin[axis] = padding();
    w.end[axis] = std::max(padding(), extent - in - w.begin[axis]);
    dst[axis] =
        detail::pooled_size(in, extent, w.strides[axis], w.begin[axis], w.end[axis], ceil_mode);
  }
  return w;
}

}  // namespace

void draft_pooling(Draft& d) {
  const Dims src = draw_image(d, 1);
  Dims dst = src;
  const bool is_adaptive = d.one_in(4);
  const bool ceil_mode = !is_adaptive && d.one_in(6);
  PoolingWindow window;
  if (is_adaptive) {
    const bool is_global = !d.one_in(3);
    for (int axis = 2; axis < src.size(); ++axis) {
      dst[axis] = src[axis] == 0 ? 0 : is_global ? 1 : d.size(src[axis] + 2);
    }
  } else {
    window = draw_window(d, src, ceil_mode, dst);
  }

  const std::string direction = d.word("FWD_I FWD_D BWD_D");
  const bool forward = direction != "BWD_D";
  const std::string type = d.type(forward);
  const Draft::Role dst_role = forward ? Draft::output : Draft::input;
  d << " --dir=" << direction
    << " --alg=" << d.word(is_adaptive ? "max avg_np avg_p" : "max max avg_np avg_p")
    << (ceil_mode ? " --ceil=true" : "") << " --dt=" << d.type(forward) << ":" << type
    << (d.odd() ? ":s32" : "") << " --tag=" << d.tag(src, forward ? Draft::input : Draft::output)
    << ":" << d.tag(dst, dst_role);
  if (d.odd()) d << ":" << d.tag(dst, dst_role);
  if (forward && d.one_in(2)) d.post_ops(dst, type);
  d << " ";
  d.image(src);
  if (is_adaptive) return d.space("o", dst);
  d.space("k", window.kernel);
  d.space("s", window.strides);
  d.space("d", window.gaps);
  d.space("p", window.begin);
  d.space("e", window.end);
}

void draft_resampling(Draft& d) {
  Dims src = draw_image(d, 2);
  Dims dst = src;
  const std::int64_t usual_ratio = d.pick({2, 2, 3, 4, 0, 0});
  for (int axis = 2; axis < src.size(); ++axis) {
    if (src[axis] == 0) continue;
    const std::int64_t ratio = d.odd() ? d.below(3) : usual_ratio;
    if (ratio == 0) {
      src[axis] = d.one_in(2) ? d.between(1, dst[axis] + 2) : d.size(dst[axis]);
    } else {
      src[axis] = (dst[axis] + ratio - 1) / ratio;
      dst[axis] = src[axis] * ratio;
    }
  }
  if (d.one_in(3)) std::swap(src, dst);

  const bool forward = !d.one_in(3);
  const std::string type = d.type(forward);
  d << (forward ? "" : " --dir=BWD_D") << " --alg=" << d.word("nearest linear")
    << " --coordinates=" << d.word("half_pixel half_pixel align_corners asymmetric")
    << " --sdt=" << d.type(forward) << " --ddt=" << type
    << " --tag=" << d.tag(src, forward ? Draft::input : Draft::output) << ":"
    << d.tag(dst, forward ? Draft::output : Draft::input);
  if (forward && d.one_in(2)) d.post_ops(dst, type);
  d << " ";
  d.image(src);
  d.space("o", dst);
}

void draft_lrn(Draft& d) {
  const bool within = d.one_in(4);
  const Dims dims = draw_image(d, within ? 32 : 2);
  const bool forward = d.one_in(2);
  const std::string type = d.float_type();
  d << (forward ? "" : " --dir=BWD_D") << (within ? " --alg=WITHIN" : "")
    << (d.one_in(4) ? " --full-window=true" : "") << " --dt=";
  if (!forward) d << d.float_type() << ":";
  d << d.float_type() << ":" << type << " --tag=";
  if (!forward) d << d.tag(dims, Draft::input) << ":";
  d << d.tag(dims, Draft::input) << ":" << d.tag(dims, Draft::output);
  if (forward && d.one_in(2)) d.post_ops(dims, type);
  d << " ";
  d.image(dims);
  d << "ls" << (d.odd() ? d.size(within ? 6 : 24) : d.pick({3, 5, 5, 4})) << "alpha"
    << d.word("0.0001 0.01 1") << "beta" << (d.odd() ? d.word("0 0.5 1 1.3 -0.5") : "0.75") << "k"
    << d.word("1 2 0.1");
}

}  // namespace treadle::cli
