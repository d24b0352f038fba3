// Depthwise convolution with channels last. A thread has four channels of a strip of pixels, so it
// loads and converts each element once for all the taps of a line.

#include <bit>
#include <limits>

#include "gpu/kernels/contraction.hpp"

namespace treadle::detail::gpu::gemm {

/// Its steps are in bytes.
struct StripAxis {
  Divisor<int> size;
  std::int64_t a;
  std::int64_t dst;
  Position position;
};

struct DepthwiseArguments {
  const std::byte* a;
  BoundFactor weights;
  BoundFactor bias;  // Its data may be null.
  std::byte* dst;
  bool wide_dst;  // It is f32, and a is not.
  bool clamps;
  float low;
  float high;

  StripAxis strip_axes[4];
  int strips;
  Walk<2> taps;  // In a and the weights.
  int line_pixels;
  // Bytes from a tap to the next, and from a pixel to the next.
  int a_step;
  int dst_step;
  std::int64_t channels;
  std::int64_t weight_stride;
  Position origin;
  /// The steps from a line's first tap that lie in a, and the bounds along the other axes.
  int line_begin;
  int line_end;
  Bounds across;

  Divisor<int> quads;
  Divisor<int> channel_tiles;
  int strips_per_round;
  int rounds;

  /// The taps' places, then their weights and the bias as f32.
  std::size_t local_bytes() const {
    return taps.count * sizeof(Place) + (taps.count + 1) * quads * quad * sizeof(float);
  }
};

template <class T, int Taps, int Stride>
struct DepthwiseKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = depthwise_resident(Taps, sizeof(T));
  static constexpr int width = strip_width(Stride);
  static constexpr int reach = (width - 1) * Stride + Taps;

  using Elements = Raw<sizeof(T), quad>;
  using Floats = Raw<sizeof(float), quad>;

  DepthwiseArguments p;

  TREADLE_DEVICE void add_line(const Elements (&raw)[reach], const Floats* weights,
                               Lanes<float, quad> (&sums)[width]) const {
    Lanes<float, quad> w[Taps];
    unrolled<Taps>([&](int k) { w[k] = widen<float>(Floats(weights[k * p.quads])); });
    unrolled<reach>([&](int i) {
      const Lanes<float, quad> x = widen<T>(raw[i]);
      unrolled<width>([&](int pixel) {
        const int k = i - pixel * Stride;
        if (k < 0 || k >= Taps) return;
        unrolled<quad>([&](int c) { sums[pixel][c] = fma(x[c], w[k][c], sums[pixel][c]); });
      });
    });
  }

  /// `channel` is the thread's first.
  TREADLE_DEVICE void run_strip(int strip, std::int64_t channel, const Place* places,
                                const Floats* weights) const {
    const std::byte* first = p.a + channel * sizeof(T);
    std::byte* to = p.dst + channel * (p.wide_dst ? sizeof(float) : sizeof(T));
    Position position = p.origin;
    int pixel = 0;
    unrolled<4>([&](int i) {
      const StripAxis& axis = p.strip_axes[i];
      const int outer = i < 3 ? divide(strip, axis.size) : 0;
      const auto steps = static_cast<unsigned>(strip - outer * axis.size);
      first += steps * axis.a;
      to += steps * axis.dst;
      if (i > 0) position += steps * axis.position;
      if (i == 0) pixel = static_cast<int>(steps) * width;
      strip = outer;
    });
    const int pixels = at_most(p.line_pixels - pixel, width);
    const auto below = [&](int step) {
      return (1U << at_most(at_least(step - pixel * Stride, 0), reach)) - 1;
    };
    const unsigned inside = below(p.line_end) & ~below(p.line_begin);

    const int taps = static_cast<int>(p.taps.count);
    Lanes<float, quad> sums[width];
    const Lanes<float, quad> bias = widen<float>(Floats(weights[taps * p.quads]));
    unrolled<width>([&](int i) { sums[i] = bias; });
#pragma unroll 1
    for (int tap = 0; tap < taps; tap += Taps) {
      const Place line = places[tap];
      const bool is_there = p.across.contains(position + line.position);
      // With a branch after them, the compiler can't put off some loads until others have come.
      const unsigned wanted = is_there ? inside : 0;
      const std::byte* from = first + line.offset;
      Elements raw[reach] = {};
      unrolled<reach>([&](int i) {
        if ((wanted >> i & 1) != 0) raw[i] = *reinterpret_cast<const Elements*>(from);
        from += p.a_step;
      });
      if (is_there) add_line(raw, weights + tap * p.quads, sums);
    }

    if (p.clamps) {
      unrolled<width * quad>([&](int i) {
        float& x = sums[i / quad][i % quad];
        x = at_most(at_least(x, p.low), p.high);
      });
    }
    const auto store_as = [&](auto type) {
      using Out = typename decltype(type)::type;
      unrolled<width>([&](int i) {
        if (i < pixels)
          store_streaming(reinterpret_cast<Raw<sizeof(Out), quad>*>(to), narrow<Out>(sums[i]));
        to += p.dst_step;
      });
    };
    if (sizeof(T) < sizeof(float) && p.wide_dst) return store_as(Type<float>{});
    store_as(Type<T>{});
  }

  static TREADLE_DEVICE Floats read_quad(const BoundFactor& source, std::int64_t offset,
                                         std::int64_t stride) {
    Lanes<float, quad> values{};
    if (source.data != nullptr) {
      with_float_type(source.type, [&](auto type) {
        const auto* from =
            reinterpret_cast<const typename decltype(type)::type*>(source.data) + offset;
        unrolled<quad>([&](int c) { values[c] = static_cast<float>(from[c * stride]); });
      });
    }
    return narrow<float>(values);
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const int thread = item.thread();
    const int taps = static_cast<int>(p.taps.count);
    const int batch = divide(static_cast<int>(item.group()), p.channel_tiles);
    const int number = divide(thread, p.quads);
    const int own = thread - number * p.quads;
    const int tile = static_cast<int>(item.group()) - batch * p.channel_tiles;
    const std::int64_t channel = (std::int64_t{tile} * p.quads + own) * quad;
    const bool takes_part = number < p.strips_per_round && channel < p.channels;

    auto* places = reinterpret_cast<Place*>(local);
    Floats* weights = reinterpret_cast<Floats*>(places + taps) + own;
#pragma unroll 1
    for (int tap = number; tap <= taps && takes_part; tap += p.strips_per_round) {
      const bool is_bias = tap == taps;
      const auto point = p.taps.at(is_bias ? 0 : tap);
      if (own == 0 && !is_bias)
        places[tap] = {point.offsets[0] * static_cast<int>(sizeof(T)), point.position};
      const std::int64_t stride = is_bias ? 1 : p.weight_stride;
      weights[tap * p.quads] =
          read_quad(is_bias ? p.bias : p.weights, point.offsets[1] + channel * stride, stride);
    }
    item.barrier();

    if (!takes_part) return;
    const int first = batch * p.rounds * p.strips_per_round;
    const int end = at_most(first + p.rounds * p.strips_per_round, p.strips);
#pragma unroll 1
    for (int strip = first + number; strip < end; strip += p.strips_per_round) {
      run_strip(strip, channel, places, weights);
    }
  }
};

namespace {

DepthwiseArguments arguments_of(const Product& product, const Strips& strips,
                                const BiasAndClamp& chain) {
  const int width = strip_width(strips.stride);
  const Extent& pixel = product.rows[0];
  Extents axes = product.rows;
  axes[0] = {divide_up(pixel.size, width), pixel.a * width, 0, pixel.dst * width};
  const auto in_bytes = [&](const Extent& axis) {
    return StripAxis{axis.size, axis.a * size_of(product.a.type),
                     axis.dst * size_of(product.dst.type), axis.position};
  };
  std::int64_t begin = 0;
  std::int64_t end = (pixel.size - 1) * strips.stride + strips.taps[0].size;
  // The line's field is the first whose top bit is not below a step along it.
  const Position step = strips.taps[0].position;
  const Position above = product.bounds.guards & (step | (0 - step));
  const Position guard = above & (0 - above);
  if (guard != 0) {
    const int shift = std::bit_width(product.bounds.guards - above);
    const auto field = [&](Position x) {
      return static_cast<std::int64_t>((x & (guard | (guard - 1))) >> shift);
    };
    const auto steps_to = [&](std::int64_t coordinate) {
      const std::int64_t distance = field(guard) + coordinate - field(product.origin);
      return std::min(divide_up(std::max<std::int64_t>(distance, 0), field(step)), end);
    };
    begin = steps_to(0);
    end = steps_to(field(product.bounds.sizes));
  }
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const Extent& group = product.batch[0];
  return {
      .a = nullptr,
      .weights = {nullptr, nullptr, product.b.type, 0, false, false},
      .bias = {nullptr, nullptr, chain.bias.type, 0, false, false},
      .dst = nullptr,
      .wide_dst = product.dst.type != product.a.type,
      .clamps = chain.low != -infinity || chain.high != infinity,
      .low = chain.low,
      .high = chain.high,
      .strip_axes = {in_bytes(axes[0]), in_bytes(axes[1]), in_bytes(axes[2]), in_bytes(axes[3])},
      .strips = static_cast<int>(count(axes)),
      .taps = {strips.taps, {&Extent::a, &Extent::b}},
      .line_pixels = static_cast<int>(pixel.size),
      .a_step = static_cast<int>(in_bytes(strips.taps[0]).a),
      .dst_step = static_cast<int>(in_bytes(pixel).dst),
      .channels = group.size,
      .weight_stride = group.b,
      .origin = product.origin,
      .line_begin = static_cast<int>(begin),
      .line_end = static_cast<int>(end),
      .across = {product.bounds.guards - guard, product.bounds.sizes},
      .quads = strips.quads,
      .channel_tiles = divide_up(group.size, strips.quads * quad),
      .strips_per_round = usual_threads / strips.quads,
      .rounds = strips.rounds};
}

using Start = void (*)(Queue& queue, const DepthwiseArguments& arguments);

template <class T, int Taps, int Stride>
void start(Queue& queue, const DepthwiseArguments& p) {
  launch(queue, DepthwiseKernel<T, Taps, Stride>{p},
         {.groups = divide_up(p.strips, p.strips_per_round * p.rounds) * p.channel_tiles,
          .local_bytes = p.local_bytes()});
}

template <class T, int Stride>
Start start_for(std::int64_t taps) {
  return taps == 3 ? &start<T, 3, Stride> : taps == 5 ? &start<T, 5, Stride> : &start<T, 7, Stride>;
}

}  // namespace

std::unique_ptr<Routine> depthwise_routine(const Product& product, const Strips& strips,
                                           const BiasAndClamp& chain,
                                           std::unique_ptr<Routine> unaligned) {
  const Start start_kernel = with_float_type(product.a.type, [&]<class T>(Type<T>) {
    return (strips.stride == 1 ? start_for<T, 1> : start_for<T, 2>)(strips.taps[0].size);
  });
  const std::size_t scratch_bytes = unaligned->scratch_bytes();
  return routine_of(
      [start_kernel, planned = arguments_of(product, strips, chain), a = product.a, b = product.b,
       dst = product.dst, bias = chain.bias, unaligned = std::move(unaligned)](const Call& call) {
        if (lead_of(call.locate(a), size_of(a.type), quad) != 0 ||
            lead_of(call.locate(dst), size_of(dst.type), quad) != 0) {
          return unaligned->run(call);
        }
        DepthwiseArguments arguments = planned;
        arguments.a = call.locate(a);
        arguments.weights.data = call.locate(b);
        arguments.bias.data = bias.slot < 0 ? nullptr : call.locate(bias);
        arguments.dst = call.locate(dst);
        start_kernel(call.queue, arguments);
      },
      scratch_bytes);
}

}  // namespace treadle::detail::gpu::gemm
