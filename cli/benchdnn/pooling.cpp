#include "ops/pooling.hpp"

#include <cmath>

#include "benchdnn/attributes.hpp"
#include "benchdnn/window.hpp"

namespace treadle::cli::benchdnn {
namespace {

PoolingAlg read_pooling_alg(std::string_view text) {
  // Each in PoolingAlg's order.
  return static_cast<PoolingAlg>(
      read_choice(text, {"max", "avg_np", "avg_p", "pooling_max", "pooling_avg_exclude_padding",
                         "pooling_avg_include_padding"}) %
      3);
}

/// The windows of one axis, whose keys end in `letter`. Returns their number.
std::int64_t read_axis(const Keys& keys, char letter, Pooling& op) {
  const auto key = [&](char prefix) { return std::string{prefix, letter}; };
  if (!keys.has(key('k'))) {
    for (const char prefix : {'s', 'd', 'p', 'e'}) {
      if (keys.has(key(prefix))) bad_value("the descriptor must give {}", key('k'));
    }
    return keys.size(key('o'), 1);
  }
  const auto value = [&](char prefix, std::int64_t fallback) {
    if (std::abs(1.0 * keys.integer(key(prefix), 0)) > 0x1p31) {
      bad_value("{} must be within 2^31", key(prefix));
    }
    const bool may_crop = prefix == 'p' || prefix == 'e';
    return may_crop ? keys.integer(key(prefix), fallback) : keys.size(key(prefix), fallback);
  };
  const std::int64_t in = keys.size(key('i'));
  const std::int64_t kernel = value('k', 1);
  const std::int64_t stride = value('s', 1);
  const std::int64_t dilation = value('d', 0) + 1;
  if (stride == 0) bad_value("{} must be at least 1", key('s'));
  // This keeps the arithmetic below within 64 bits.
  if (1.0 * in + 1.0 * keys.size(key('o'), 0) * stride + 1.0 * kernel * dilation > 0x1.8p62) {
    unsupported("the windows along {} span more than the limit of 2^62 positions", letter);
  }
  const std::int64_t extent = (kernel - 1) * dilation + 1;
  // The padding of both ends together, with which the last of `out` windows just fits.
  const auto needed = [&](std::int64_t out) { return (out - 1) * stride + extent - in; };

  const bool sized = keys.size(key('o'), 0) > 0;
  const std::int64_t begin =
      value('p', sized && !op.ceil_mode ? needed(keys.size(key('o'))) / 2 : 0);
  std::int64_t end = value('e', begin);
  const std::int64_t out = sized
                               ? keys.size(key('o'))
                               : detail::pooled_size(in, extent, stride, begin, end, op.ceil_mode);
  if (!keys.has(key('e')) && !op.ceil_mode && out > 0) end = needed(out) - begin;
  op.kernel.push_back(kernel);
  op.strides.push_back(stride);
  op.dilations.push_back(dilation);
  op.padding_begin.push_back(begin);
  op.padding_end.push_back(end);
  return out;
}

PoolingBackward gradient_of(const Pooling& op) {
  return {op.src,       op.dst,           op.alg,         op.kernel,    op.strides,
          op.dilations, op.padding_begin, op.padding_end, op.ceil_mode, op.indices};
}

Case make_pooling(Combination& given) {
  const Keys keys(
      given.descriptor,
      split("mb ic id ih iw od oh ow kd kh kw sd sh sw dd dh dw pd ph pw ed eh ew", ' '));
  Pooling op{.alg = read_pooling_alg(given["alg"]), .ceil_mode = read_bool(given["ceil"])};
  const std::vector<std::int64_t> in = keys.spatial('i');
  std::vector<std::int64_t> out;
  for (const char letter : std::string_view("dhw").substr(3 - in.size())) {
    // An axis that is not described repeats the outermost.
    out.push_back(
        read_axis(keys, keys.has(std::string{'i', letter}) ? letter : "dhw"[3 - in.size()], op));
  }

  const Items types = read_items(given["dt"], 3);
  const Items tags = read_items(given["tag"], 3);
  const Dims dst_dims = read_image_dims(given, keys, out);
  op.src =
      tensor(read_image_dims(given, keys, in), read_type(types[0]).value_or(DType::f32), tags[0]);
  op.dst = tensor(dst_dims, read_type(item(types, 1)).value_or(op.src.dtype()), nth_tag(tags, 1),
                  op.src);

  const Direction direction = read_direction(given["dir"]);
  const bool indexed = op.alg == PoolingAlg::max && (direction.training || !direction.forward);
  std::uint64_t volume = 1;
  if (op.kernel.size() == 0 || op.kernel.size() == std::ssize(in)) {
    for (const std::int64_t size : detail::index_box(op.kernel, op.src, op.dst)) volume *= size;
  }
  if (indexed && (types.size() > 2 || tags.size() > 2)) {
    const DType type = read_type(item(types, 2)).value_or(volume <= 256 ? DType::u8 : DType::s32);
    op.indices = tensor(dst_dims, type, item(tags, 2), op.dst);
  }

  Case problem;
  if (direction.forward) {
    op.save_indices = indexed;
    op.post_ops = read_post_ops(given, op.dst);
    problem.op = op;
  } else {
    problem.draws["indices"] = [volume](const Dims&, std::uint64_t bits) {
      return static_cast<double>(bits % std::max<std::uint64_t>(volume, 1));
    };
    problem.op = gradient_of(op);
  }
  return problem;
}

}  // namespace

Driver pooling_driver() {
  return {{{"dir", "FWD_D", valid<read_direction>},
           {"dt", "f32", each_valid<read_type, 3>},
           {"tag", "abx", each_valid<check_tag, 3>},
           {"alg", "max", valid<read_pooling_alg>},
           {"ceil", "false", valid<read_bool>},
           {"mb", "0", valid<read_size>}},
          make_pooling};
}

}  // namespace treadle::cli::benchdnn
