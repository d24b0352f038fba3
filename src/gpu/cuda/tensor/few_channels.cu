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
/// A chunk is a piece of one line of pixels, and a warp has two lines in each round.
constexpr int tile_width = chunk_rows;
constexpr int round_lines = 2 * warps;
constexpr int most_rounds = 4;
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
  int tile_step;  ///< In the image.
  int image_stride;
  int weights_stride;
};

struct FewChannelsKernel {
  static constexpr int max_threads = threads;
  static constexpr int min_resident = 3;

  const std::uint16_t* image;
  const std::uint16_t* weights;
  PatchAxis axes[3];
  int channels;
  Pixel channel_mask;
  int taps;
  Divisor<int> padded_taps;
  int rounds;
  int patch_pixels;
  int tiles;
  Divisor<int> column_blocks;
  std::int64_t sample_stride;
  int channel_strides[2];  ///< Of the image and of the weights.
  int column_stride;
  bool is_bf16;
  TileEpilogue epilogue;

  /// Local memory has the chunks, the weights, the patch, and each tap's offset in the patch.
  TREADLE_INLINE int weights_bytes() const { return padded_taps * chunk_columns * sizeof(Pixel); }
  std::size_t local_bytes() const {
    return warps * chunk_bytes + weights_bytes() + patch_pixels * sizeof(Pixel) +
           padded_taps * sizeof(int);
  }

  /// Where a pixel comes from and goes to. One that does not exist is zero.
  struct Move {
    bool exists;
    int from;
    int to;
  };

  /// Makes the moves `find(i)` for i up to `count`, with many loads in flight.
  template <class Find>
  TREADLE_DEVICE void load_pixels(int thread, int count, const std::uint16_t* from,
                                  int channel_stride, Pixel* to, const Find& find) const {
    constexpr int in_flight = 7;
#pragma unroll 1
    for (int first = thread; first < count; first += in_flight * threads) {
      Lanes<Lanes<std::uint32_t, most_channels>, in_flight> bits;
      Lanes<Move, in_flight> moves;
      // What is not there is read somewhere else and dropped, which costs less than a condition.
      unrolled<in_flight>([&](int k) {
        moves[k] = find(first + k * threads);
        const int offset = moves[k].exists ? moves[k].from : 0;
        unrolled<most_channels>(
            [&](int c) { bits[k][c] = from[offset + min(c, channels - 1) * channel_stride]; });
      });
      unrolled<in_flight>([&](int k) {
        const Pixel pixel{(bits[k][0] | bits[k][1] << 16) & channel_mask.x,
                          (bits[k][2] | bits[k][3] << 16) & channel_mask.y};
        if (first + k * threads < count) to[moves[k].to] = moves[k].exists ? pixel : Pixel{};
      });
    }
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

  TREADLE_DEVICE void load_weights(int thread, int first_column, Pixel* to) const {
    const int columns = min(epilogue.columns.count - first_column, chunk_columns);
    load_pixels(thread, padded_taps * chunk_columns, weights, channel_strides[1], to, [&](int i) {
      const int column = divide(i, padded_taps);
      const int tap = i - column * padded_taps;
      const auto at = digits(tap, &PatchAxis::taps);
      int offset = (first_column + min(column, columns - 1)) * column_stride;
      unrolled<3>([&](int j) { offset += at[j] * axes[j].weights_stride; });
      // A lane reads its tap of two blocks of 8 columns at once.
      const int lane = column % 8 * 4 + tap % taps_per_step;
      const int pair = tap / taps_per_step * 4 + column / 16;
      return Move{tap < taps && column < columns, offset, (pair * 32 + lane) * 2 + column / 8 % 2};
    });
  }

  /// Where a tap is from a window's corner; -1 beyond the last.
  TREADLE_DEVICE int in_patch(int tap) const {
    const auto at = digits(tap, &PatchAxis::taps);
    int offset = 0;
    unrolled<3>(
        [&](int j) { offset = offset * axes[2 - j].patch + at[2 - j] * axes[2 - j].tap_step; });
    return tap < taps ? offset : -1;
  }

  /// `tile` has the digits of its number.
  TREADLE_DEVICE void load_patch(int thread, const Lanes<int, 4>& tile, Pixel* to) const {
    load_pixels(thread, patch_pixels, image + tile[3] * sample_stride, channel_strides[0], to,
                [&](int i) {
                  const auto at = digits(i, &PatchAxis::patch);
                  bool exists = i < patch_pixels;
                  unsigned offset = 0;  // It may wrap outside the image.
                  unrolled<3>([&](int j) {
                    const unsigned position = axes[j].first + tile[j] * axes[j].tile_step + at[j];
                    exists &= position < static_cast<unsigned>(axes[j].size);
                    offset += position * axes[j].image_stride;
                  });
                  return Move{exists, static_cast<int>(offset), i};
                });
  }

  template <Operands Kind>
  TREADLE_DEVICE void multiply(std::uint32_t* sums, int lane, const Pixel* corner,
                               const uint4* columns, const int* tap_offsets) const {
    const int next_line = axes[1].pixel_step * axes[0].patch;
    const int next_eight = 8 * axes[0].pixel_step;
#pragma unroll 2
    for (int step = 0; step * taps_per_step < padded_taps; ++step) {
      const int offset = tap_offsets[step * taps_per_step + lane % 4];
      // A tap beyond the last is zero, so that no NaN gets in. The mask also puts each word into a
      // register of the compiler's choice, which else moves it again for each product.
      const std::uint32_t mask = offset < 0 ? 0 : ~0U;
      const Pixel* const first = corner + max(offset, 0);
      Lanes<Fragment, 2> rows;
      unrolled<4>([&](int i) {
        const Pixel pixel = first[i / 2 * next_line + i % 2 * next_eight];
        asm("and.b32 %0, %1, %2;" : "=r"(rows[i / 2][i % 2]) : "r"(pixel.x), "r"(mask));
        asm("and.b32 %0, %1, %2;" : "=r"(rows[i / 2][i % 2 + 2]) : "r"(pixel.y), "r"(mask));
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
    const int warp = __shfl_sync(all_lanes, thread / 32, 0);
    auto* const columns = reinterpret_cast<Pixel*>(local + warps * chunk_bytes);
    Pixel* const patch = columns + weights_bytes() / sizeof(Pixel);
    int* const tap_offsets = reinterpret_cast<int*>(patch + patch_pixels);

    const int first_tile = divide(item.group(), column_blocks);
    const int first_column =
        (static_cast<int>(item.group()) - first_tile * column_blocks) * chunk_columns;
    load_weights(thread, first_column, columns);
    for (int tap = thread; tap < padded_taps; tap += threads) tap_offsets[tap] = in_patch(tap);
    UsualChunks chunks(epilogue, {0, 0, 0, first_column, epilogue.rows.pitch, 0, 0},
                       local + warp * chunk_bytes, lane, false);
    chunks.prepare();

    for (int number = first_tile; number < tiles; number += divide(item.groups(), column_blocks)) {
      const auto tile = digits(number, &PatchAxis::tiles);
      item.barrier();
      load_patch(thread, tile, patch);
      item.barrier();
      const int first_line = tile[1] * rounds * round_lines;
      const int lines = min(rounds * round_lines, axes[1].pixels - first_line);
      const int lines_before = (tile[3] * axes[2].pixels + tile[2]) * axes[1].pixels + first_line;
#pragma unroll 1
      for (int line = 2 * warp; line < lines; line += round_lines) {
        const Pixel* const corner =
            patch + line * axes[1].pixel_step * axes[0].patch + lane / 4 * axes[0].pixel_step;
        const auto* const pairs = reinterpret_cast<const uint4*>(columns);
        std::uint32_t sums[2 * chunk_sums]{};
        if (is_bf16) {
          multiply<Operands::bf16>(sums, lane, corner, pairs, tap_offsets);
        } else {
          multiply<Operands::f16>(sums, lane, corner, pairs, tap_offsets);
        }
        chunks.move_rows((lines_before + line) * epilogue.rows.pitch + tile[0] * tile_width,
                         min(lines - line, 2));
        chunks.finish(sums);
      }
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
      problem.a_channels() > most_channels || count(product.terms) == 0 || image.elements() == 0) {
    return "it is no convolution of images with at most four channels";
  }
  if (const char* obstacle = tensor_obstacle(problem, product)) return obstacle;
  if (size_of(product.a.type) != 2) return "its factors are not of 16 bits";
  const TileChain chain(problem, product);
  if (is_swapped(product) || !chain.usual)
    return "its chain or the layout of dst is not a usual one";
  aligned = chain.usual_slots();

  constexpr const char* too_large = "an image, or a tile's patch of it, is too large";
  std::int64_t sample_reach = 0;
  for (int axis = 1; axis < image.rank(); ++axis)
    sample_reach += image.dims()[axis] * std::abs(image.strides()[axis]);
  if (sample_reach > index_limit || weights.bytes() > index_limit) return too_large;

  FewChannelsKernel kernel{};
  // More rounds share one patch, as long as each work-group gets several tiles.
  const std::int64_t round_pixels = round_lines * tile_width;
  const std::int64_t for_balance = count(product.rows) / round_pixels / (8 * facts.multiprocessors);
  const std::int64_t for_room = 4 * most_rounds /
                                (product.phases[0].pixel_step * product.phases[1].pixel_step) /
                                (product.phases.size() > 2 ? product.phases[2].taps : 1);
  kernel.rounds =
      static_cast<int>(std::clamp<std::int64_t>(std::min(for_balance, for_room), 1, most_rounds));
  const std::int64_t extents[] = {tile_width, kernel.rounds * round_lines, 1};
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
      return too_large;
    }
    kernel.axes[i] = {
        static_cast<int>(size),
        static_cast<int>(phase.first),
        static_cast<int>(phase.pixel_step),
        static_cast<int>(phase.tap_step),
        phase.taps,
        patch,
        divide_up(phase.pixels, extents[i]),
        static_cast<int>(phase.pixels),
        static_cast<int>(extents[i] * phase.pixel_step),
        static_cast<int>(exists ? image.strides()[image.rank() - 1 - i] : 0),
        static_cast<int>(exists ? phase.tap_period * weights.strides()[weights.rank() - 1 - i]
                                : 0)};
    tiles *= kernel.axes[i].tiles;
  }
  kernel.channels = static_cast<int>(problem.a_channels());
  kernel.channel_mask =
      std::bit_cast<Pixel>(~std::uint64_t{0} >> 16 * (most_channels - kernel.channels));
  kernel.taps = static_cast<int>(count(product.terms) / kernel.channels);
  kernel.padded_taps = divide_up(kernel.taps, taps_per_step) * taps_per_step;
  kernel.patch_pixels = static_cast<int>(patch_pixels);
  kernel.column_blocks = divide_up(product.columns.size, chunk_columns);
  kernel.sample_stride = image.strides()[0];
  kernel.channel_strides[0] = static_cast<int>(image.strides()[1]);
  kernel.channel_strides[1] = static_cast<int>(weights.strides()[problem.weight_axes().a]);
  kernel.column_stride = static_cast<int>(product.columns.b);
  kernel.is_bf16 = product.a.type == DType::bf16;
  const std::int64_t width = kernel.axes[0].pixels;
  const std::int64_t pitch = std::int64_t{kernel.axes[0].tiles} * tile_width;
  const std::int64_t lines = count(product.rows) / width;
  if (kernel.local_bytes() > static_cast<std::size_t>(facts.local_bytes) ||
      lines * pitch > index_limit) {
    return too_large;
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
