// A convolution of at most four channels, as networks have for their first layer.
//
// Such runs are too short to copy in units. A work-group holds a patch of the image in local
// memory, with four channels a pixel, and a lane's share of a fragment is one pixel of it.

#include "gpu/contraction_entries.hpp"
#include "gpu/cuda/tensor/entries.hpp"
#include "gpu/cuda/tensor/ptx.hpp"
#include "gpu/cuda/tensor/usual_epilogue.hpp"

namespace treadle::detail::gpu::tensor {
namespace {

constexpr int warps = 4;
constexpr int threads = 32 * warps;
constexpr int most_channels = 4;
/// A chunk is a piece of one line of pixels, and a warp has two lines.
constexpr int tile_width = chunk_rows;
constexpr int tile_height = 2 * warps;
constexpr int taps_per_step = 4;

/// Four channels of a pixel, or of one column's weights at a tap.
using Pixel = uint2;

/// Along a spatial axis.
struct PatchAxis {
  int size;  ///< The image's.
  int first;
  int pixel_step;
  int tap_step;
  Divisor<int> taps;
  Divisor<int> patch;
  Divisor<int> tiles;
  int pixels;
  std::int64_t image_stride;
  std::int64_t weights_stride;
};

struct FewChannelsKernel {
  static constexpr int max_threads = threads;
  static constexpr int min_resident = 3;

  const std::uint16_t* image;
  const std::uint16_t* weights;
  PatchAxis axes[3];
  int channels;
  int taps;
  int steps;
  int patch_pixels;
  int tiles;
  Divisor<int> column_blocks;
  std::int64_t sample_stride;
  std::int64_t channel_strides[2];  ///< Of the image and of the weights.
  std::int64_t column_stride;
  bool is_bf16;
  TileEpilogue epilogue;

  /// Local memory has the chunks, the weights, the patch, and each tap's offset in the patch.
  TREADLE_INLINE int weights_bytes() const {
    return steps * taps_per_step * chunk_columns * sizeof(Pixel);
  }
  std::size_t local_bytes() const {
    return warps * chunk_bytes + weights_bytes() + patch_pixels * sizeof(Pixel) +
           steps * taps_per_step * sizeof(int);
  }

  TREADLE_DEVICE Lanes<std::uint16_t, most_channels> load_channels(const std::uint16_t* from,
                                                                   std::int64_t stride,
                                                                   bool exists) const {
    Lanes<std::uint16_t, most_channels> bits{};
    unrolled<most_channels>([&](int c) {
      if (exists && c < channels) bits[c] = from[c * stride];
    });
    return bits;
  }
  static TREADLE_DEVICE Pixel pack(const Lanes<std::uint16_t, most_channels>& bits) {
    return {bits[0] | std::uint32_t{bits[1]} << 16, bits[2] | std::uint32_t{bits[3]} << 16};
  }

  /// The digits of `index` along the three axes, and what is left.
  template <class Size>
  TREADLE_DEVICE Lanes<int, 4> digits(int index, Size size) const {
    Lanes<int, 4> at;
    unrolled<3>([&](int i) {
      const int outer = divide(index, axes[i].*size);
      at[i] = index - outer * (axes[i].*size);
      index = outer;
    });
    at[3] = index;
    return at;
  }

  /// A lane reads the weights of two blocks of 8 columns at once.
  TREADLE_DEVICE void load_weights(int thread, int first_column, Pixel* to,
                                   int* tap_offsets) const {
#pragma unroll 2
    for (int i = thread; i < steps * taps_per_step * chunk_columns; i += threads) {
      const int lane = i / 2 % 32;
      const int tap = i / (taps_per_step * chunk_columns) * taps_per_step + lane % 4;
      const int column = i / 64 % 4 * 16 + i % 2 * 8 + lane / 4;
      const auto at = digits(tap, &PatchAxis::taps);
      std::int64_t offset = (first_column + column) * column_stride;
      int in_patch = 0;
      unrolled<3>([&](int j) {
        offset += at[j] * axes[j].weights_stride;
        in_patch = in_patch * axes[2 - j].patch + at[2 - j] * axes[2 - j].tap_step;
      });
      to[i] = pack(load_channels(weights + offset, channel_strides[1],
                                 tap < taps && first_column + column < epilogue.columns.count));
      if (column == 0) tap_offsets[tap] = tap < taps ? in_patch : -1;
    }
  }

  /// `tile` has the digits of its tile.
  TREADLE_DEVICE void load_patch(int thread, const Lanes<int, 4>& tile, Pixel* to) const {
    constexpr int in_flight = 8;
    constexpr int extents[] = {tile_width, tile_height, 1};
#pragma unroll 1
    for (int first = thread; first < patch_pixels; first += in_flight * threads) {
      Lanes<Lanes<std::uint16_t, most_channels>, in_flight> bits;
      unrolled<in_flight>([&](int k) {
        const auto at = digits(first + k * threads, &PatchAxis::patch);
        bool exists = at[3] == 0;
        std::int64_t offset = tile[3] * sample_stride;
        unrolled<3>([&](int j) {
          const int position = axes[j].first + tile[j] * extents[j] * axes[j].pixel_step + at[j];
          exists &= static_cast<unsigned>(position) < static_cast<unsigned>(axes[j].size);
          offset += position * axes[j].image_stride;
        });
        bits[k] = load_channels(image + offset, channel_strides[0], exists);
      });
      unrolled<in_flight>([&](int k) {
        if (first + k * threads < patch_pixels) to[first + k * threads] = pack(bits[k]);
      });
    }
  }

  template <Operands Kind>
  TREADLE_DEVICE void multiply(std::uint32_t* sums, int lane, const Pixel* corner,
                               const uint4* columns, const int* tap_offsets) const {
    const int next_line = axes[1].pixel_step * axes[0].patch;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int offset = tap_offsets[step * taps_per_step + lane % 4];
      Lanes<Fragment, 2> rows{};
      unrolled<4>([&](int i) {
        // A tap beyond the last reads nothing, so that no NaN gets in.
        const Pixel pixel =
            offset < 0 ? Pixel{}
                       : corner[offset + i / 2 * next_line + i % 2 * 8 * axes[0].pixel_step];
        rows[i / 2][i % 2] = pixel.x;
        rows[i / 2][i % 2 + 2] = pixel.y;
      });
      unrolled<4>([&](int pair) {
        const uint4 both = columns[(step * 4 + pair) * 32 + lane];
        unrolled<2>([&](int line) {
          mma<Kind>(sums + line * chunk_sums + pair * 8, rows[line], both.x, both.y);
          mma<Kind>(sums + line * chunk_sums + pair * 8 + 4, rows[line], both.z, both.w);
        });
      });
    }
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const int thread = item.thread();
    const int lane = thread % 32;
    const int warp = thread / 32;
    auto* const columns = reinterpret_cast<Pixel*>(local + warps * chunk_bytes);
    Pixel* const patch = columns + weights_bytes() / sizeof(Pixel);
    int* const tap_offsets = reinterpret_cast<int*>(patch + patch_pixels);

    const int first_tile = divide(item.group(), column_blocks);
    const int first_column =
        (static_cast<int>(item.group()) - first_tile * column_blocks) * chunk_columns;
    load_weights(thread, first_column, columns, tap_offsets);
    const Pixel* const corner =
        patch + 2 * warp * axes[1].pixel_step * axes[0].patch + lane / 4 * axes[0].pixel_step;
    for (int number = first_tile; number < tiles; number += divide(item.groups(), column_blocks)) {
      const auto tile = digits(number, &PatchAxis::tiles);
      const int line = tile[1] * tile_height + 2 * warp;
      const int row =
          ((tile[3] * axes[2].pixels + tile[2]) * axes[1].pixels + line) * epilogue.rows.pitch +
          tile[0] * tile_width;
      UsualChunks chunks(
          epilogue,
          {0, 0, row, first_column, epilogue.rows.pitch, 0, min(axes[1].pixels - line, 2)},
          local + warp * chunk_bytes, lane, false);
      chunks.prepare();
      item.barrier();
      load_patch(thread, tile, patch);
      item.barrier();
      std::uint32_t sums[2 * chunk_sums]{};
      const auto* const pairs = reinterpret_cast<const uint4*>(columns);
      if (is_bf16) {
        multiply<Operands::bf16>(sums, lane, corner, pairs, tap_offsets);
      } else {
        multiply<Operands::f16>(sums, lane, corner, pairs, tap_offsets);
      }
      chunks.finish(sums);
    }
  }
};

/// `aligned` gets the slots that the kernel needs aligned.
Answer plan_product(const Facts& facts, const ContractionProblem& problem, const Product& product,
                    std::vector<int>& aligned) {
  const TensorDesc& image = problem.desc(product.a.slot);
  const TensorDesc& weights = problem.desc(product.b.slot);
  if (problem.form == ContractionProblem::Form::weights || problem.groups > 1 ||
      product.phases.size() < 2 || image.rank() != std::ssize(product.phases) + 2 ||
      problem.a_channels() > most_channels || count(product.terms) == 0) {
    return "it is no convolution of images with at most four channels";
  }
  if (const char* obstacle = tensor_obstacle(problem, product)) return obstacle;
  if (size_of(product.a.type) != 2) return "its factors are not of 16 bits";
  const TileChain chain(problem, product);
  if (is_swapped(product) || !chain.usual)
    return "its chain or the layout of dst is not a usual one";
  aligned = chain.usual_slots();

  FewChannelsKernel kernel{};
  constexpr std::int64_t extents[] = {tile_width, tile_height, 1};
  double patch_pixels = 1;
  std::int64_t tiles = image.dims()[0];
  for (int i = 0; i < 3; ++i) {
    const bool exists = i < std::ssize(product.phases);
    const Phase phase = exists ? product.phases[i] : Phase{1, 1, 0, 1, 1};
    const std::int64_t size = exists ? image.dims()[image.rank() - 1 - i] : 1;
    const std::int64_t patch =
        (extents[i] - 1) * phase.pixel_step + (phase.taps - 1) * phase.tap_step + 1;
    patch_pixels *= patch;
    if (patch_pixels * sizeof(Pixel) > facts.local_bytes ||
        std::max({size, std::abs(phase.first), phase.pixels * phase.pixel_step}) >
            index_limit / 4) {
      return "a tile's patch of the image is too large";
    }
    kernel.axes[i] = {static_cast<int>(size),
                      static_cast<int>(phase.first),
                      static_cast<int>(phase.pixel_step),
                      static_cast<int>(phase.tap_step),
                      phase.taps,
                      patch,
                      parts_of(phase.pixels, extents[i]),
                      static_cast<int>(phase.pixels),
                      exists ? image.strides()[image.rank() - 1 - i] : 0,
                      exists ? phase.tap_period * weights.strides()[weights.rank() - 1 - i] : 0};
    tiles *= kernel.axes[i].tiles;
  }
  kernel.channels = static_cast<int>(problem.a_channels());
  kernel.taps = static_cast<int>(count(product.terms) / kernel.channels);
  kernel.steps = static_cast<int>(parts_of(kernel.taps, taps_per_step));
  kernel.patch_pixels = static_cast<int>(patch_pixels);
  kernel.column_blocks = parts_of(product.columns.size, chunk_columns);
  kernel.sample_stride = image.strides()[0];
  kernel.channel_strides[0] = image.strides()[1];
  kernel.channel_strides[1] = weights.strides()[problem.weight_axes().a];
  kernel.column_stride = product.columns.b;
  kernel.is_bf16 = product.a.type == DType::bf16;
  const std::int64_t width = kernel.axes[0].pixels;
  const std::int64_t pitch = std::int64_t{kernel.axes[0].tiles} * tile_width;
  const std::int64_t lines = count(product.rows) / width;
  if (kernel.local_bytes() > static_cast<std::size_t>(facts.local_bytes) ||
      lines * pitch > index_limit) {
    return "a tile's patch of the image is too large";
  }
  kernel.tiles = static_cast<int>(tiles);

  auto outflow = Outflow::of(problem, product, chain, Lines(lines, pitch, width),
                             Lines(product.columns.size), 1);
  if (!outflow) return long_chain;
  // A work-group keeps one block of columns' weights, for many tiles.
  const std::int64_t resident = std::clamp<std::int64_t>(facts.local_bytes / kernel.local_bytes(),
                                                         1, FewChannelsKernel::min_resident);
  const std::int64_t sharers =
      std::clamp<std::int64_t>(resident * facts.multiprocessors / kernel.column_blocks, 1, tiles);
  const Grid grid{sharers * kernel.column_blocks, threads, kernel.local_bytes()};
  return routine_of(
      [=, a = product.a.slot, b = product.b, outflow = std::move(*outflow)](const Call& call) {
        FewChannelsKernel bound = kernel;
        bound.image = call.get<const std::uint16_t>(a);
        bound.weights = reinterpret_cast<const std::uint16_t*>(call.locate(b));
        bound.epilogue = outflow.bind(call);
        launch_entry(call.queue, prepare<FewChannelsKernel>(facts), &bound, grid);
      });
}

}  // namespace

Answer plan_few_channels(const Planner& planner, const ContractionProblem& problem) {
  std::vector<int> aligned;
  Answer answer = plan_each_product(planner, problem, [&](const Product& product) {
    return plan_product(nvidia_device(planner).tensor_facts, problem, product, aligned);
  });
  return if_aligned(planner, problem, std::move(answer), std::move(aligned));
}

}  // namespace treadle::detail::gpu::tensor
