// Depthwise convolution with channels last. A thread has four channels of a strip of pixels, so it
// loads and converts each element once for all the taps of a line.

#include "gpu/kernels/contraction.hpp"

namespace treadle::detail::gpu::gemm {

struct DepthwiseArguments {
  const std::byte* a;
  BoundFactor weights;
  BoundFactor bias;  // Its data may be null.
  std::byte* dst;
  bool wide_dst;  // It is f32, and a is not.
  float low;
  float high;

  Walk<2> strips;  // In a and dst.
  Walk<2> taps;    // In a and the weights.
  std::int64_t line_pixels;
  std::int64_t pixel_stride;  // In dst.
  std::int64_t channels;
  std::int64_t weight_stride;
  Position origin;
  /// The position's field along a line, and its others.
  Bounds along;
  Bounds across;

  Divisor<int> quads;
  Divisor<int> channel_tiles;
  int strips_per_round;
  int rounds;

  /// The taps' places, then their weights and the bias as f32.
  std::size_t local_bytes() const {
    return taps.count * (2 * sizeof(Place)) + (taps.count + 1) * quads * quad * sizeof(float);
  }
};

template <class T, int Taps, int Stride>
struct DepthwiseKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = Taps == 3 && sizeof(T) == 2 ? 3 : 2;
  static constexpr int width = strip_width(Stride);
  static constexpr int reach = (width - 1) * Stride + Taps;

  using Elements = Raw<sizeof(T), quad>;
  using Floats = Raw<sizeof(float), quad>;

  DepthwiseArguments p;

  TREADLE_DEVICE void run_strip(std::int64_t strip, std::int64_t channel, const Place* places,
                                const Floats* weights) const {
    const auto point = p.strips.at(strip);
    const Position position = p.origin + point.position;
    const int pixels =
        static_cast<int>(at_most<std::int64_t>(p.line_pixels - point.innermost * width, width));
    unsigned inside = 0;
    unrolled<reach>([&](int i) {
      if (p.along.contains(position + i * p.taps.steps[0])) inside |= 1U << i;
    });
    inside &= (1U << ((pixels - 1) * Stride + Taps)) - 1;

    const int taps = static_cast<int>(p.taps.count);
    const std::int64_t step = p.taps.strides[0][0] * static_cast<int>(sizeof(T));
    const std::byte* first = p.a + (point.offsets[0] + channel) * sizeof(T);
    Lanes<float, quad> sums[width] = {};
#pragma unroll 1
    for (int tap = 0; tap < taps; tap += Taps) {
      const Place line = places[tap];
      if (!p.across.contains(position + line.position)) continue;
      const std::byte* from = first + line.offset * sizeof(T);
      Elements raw[reach];
      unrolled<reach>([&](int i) {
        raw[i] = {};
        if ((inside >> i & 1) != 0) raw[i] = *reinterpret_cast<const Elements*>(from);
        from += step;
      });
      Lanes<float, quad> w[Taps];
      unrolled<Taps>([&](int k) { w[k] = widen<float>(Floats(weights[(tap + k) * p.quads])); });
      unrolled<reach>([&](int i) {
        const Lanes<float, quad> x = widen<T>(raw[i]);
        unrolled<width>([&](int pixel) {
          const int k = i - pixel * Stride;
          if (k < 0 || k >= Taps) return;
          unrolled<quad>([&](int c) { sums[pixel][c] = fma(x[c], w[k][c], sums[pixel][c]); });
        });
      });
    }

    const Lanes<float, quad> bias = widen<float>(Floats(weights[taps * p.quads]));
    unrolled<width * quad>([&](int i) {
      float& x = sums[i / quad][i % quad];
      x = at_most(at_least(x + bias[i % quad], p.low), p.high);
    });
    const auto store_as = [&](auto type) {
      using Out = typename decltype(type)::type;
      Out* to = reinterpret_cast<Out*>(p.dst) + point.offsets[1] + channel;
      unrolled<width>([&](int pixel) {
        if (pixel < pixels)
          *reinterpret_cast<Raw<sizeof(Out), quad>*>(to) = narrow<Out>(sums[pixel]);
        to += p.pixel_stride;
      });
    };
    if (sizeof(T) < sizeof(float) && p.wide_dst) return store_as(Type<float>{});
    store_as(Type<T>{});
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const int thread = item.thread();
    const int taps = static_cast<int>(p.taps.count);
    auto* places = reinterpret_cast<Place*>(local);
    Place* weight_places = places + taps;
    auto* weights = reinterpret_cast<float*>(weight_places + taps);
    if (thread < taps) {
      const auto point = p.taps.at(thread);
      places[thread] = {point.offsets[0], point.position};
      weight_places[thread].offset = point.offsets[1];
    }
    item.barrier();

    const int batch = divide(static_cast<int>(item.group()), p.channel_tiles);
    const std::int64_t first_channel =
        std::int64_t{static_cast<int>(item.group()) - batch * p.channel_tiles} * p.quads * quad;
    for (int i = thread; i < (taps + 1) * p.quads * quad; i += usual_threads) {
      const int tap = divide(i / quad, p.quads);
      const std::int64_t channel = first_channel + i - tap * p.quads * quad;
      const BoundFactor& source = tap < taps ? p.weights : p.bias;
      const std::int64_t at =
          tap < taps ? weight_places[tap].offset + channel * p.weight_stride : channel;
      const bool is_there = channel < p.channels && source.data != nullptr;
      weights[i] = !is_there ? 0 : with_float_type(source.type, [&](auto type) {
        return static_cast<float>(
            reinterpret_cast<const typename decltype(type)::type*>(source.data)[at]);
      });
    }
    item.barrier();

    const int number = divide(thread, p.quads);
    const int own = thread - number * p.quads;
    const std::int64_t channel = first_channel + own * quad;
    if (number >= p.strips_per_round || channel >= p.channels) return;
#pragma unroll 1
    for (int round = 0; round < p.rounds; ++round) {
      const std::int64_t strip =
          (std::int64_t{batch} * p.rounds + round) * p.strips_per_round + number;
      if (strip >= p.strips.count) return;
      run_strip(strip, channel, places, reinterpret_cast<const Floats*>(weights) + own);
    }
  }
};

namespace {

DepthwiseArguments arguments_of(const Product& product, const Strips& strips,
                                const BiasAndClamp& chain) {
  const int width = strip_width(strips.stride);
  const Extent& pixel = product.rows[0];
  Extents strip_axes = product.rows;
  strip_axes[0] = {parts_of(pixel.size, width), pixel.a * width, 0, pixel.dst * width,
                   pixel.position * width};
  // The line's field is the first whose top bit is not below a step along it.
  const Position step = strips.taps[0].position;
  const Position above = step == 0 ? 0 : product.bounds.guards & (0 - std::bit_ceil(step));
  const Position guard = above & (0 - above);
  const Extent& group = product.batch[0];
  return {.a = nullptr,
          .weights = {nullptr, nullptr, product.b.type, 0, false, false},
          .bias = {nullptr, nullptr, chain.bias.type, 0, false, false},
          .dst = nullptr,
          .wide_dst = product.dst.type != product.a.type,
          .low = chain.low,
          .high = chain.high,
          .strips = {strip_axes, {&Extent::a, &Extent::dst}},
          .taps = {strips.taps, {&Extent::a, &Extent::b}},
          .line_pixels = pixel.size,
          .pixel_stride = pixel.dst,
          .channels = group.size,
          .weight_stride = group.b,
          .origin = product.origin,
          .along = {guard, product.bounds.sizes},
          .across = {product.bounds.guards - guard, product.bounds.sizes},
          .quads = strips.quads,
          .channel_tiles = parts_of(group.size, strips.quads * quad),
          .strips_per_round = usual_threads / strips.quads,
          .rounds = strips.rounds};
}

using Start = void (*)(Queue& queue, const DepthwiseArguments& arguments);

template <class T, int Taps, int Stride>
void start(Queue& queue, const DepthwiseArguments& p) {
  launch(queue, DepthwiseKernel<T, Taps, Stride>{p},
         {.groups = parts_of(p.strips.count, p.strips_per_round * p.rounds) * p.channel_tiles,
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
