#include "cpu/norm_tiles.hpp"

#include <numeric>

namespace treadle::detail::cpu {

NormTiling::NormTiling(const NormShape& problem, const NormView& view, DType type)
    : channels_last(view.channels_last),
      samples(problem.samples),
      channels(problem.channels),
      positions(problem.positions),
      groups(problem.groups),
      group_channels(problem.group_channels()),
      slab_channels(channels_last ? channels : group_channels),
      slabs(samples * sample_slabs()),
      tile_channels(slab_channels),
      tile_positions(positions) {
  constexpr std::int64_t task_size = 1 << 15;
  // Sums are kept for each channel of a tile or task; this many positions keep them a small share.
  constexpr std::int64_t least_positions = 128;
  constexpr std::int64_t enough_tasks = 16;
  constexpr std::int64_t slab_cache_bytes = 1 << 20;
  constexpr std::int64_t wave_bytes = 8 << 20;

  const std::int64_t slab_size = slab_channels * positions;
  const std::int64_t slab_bytes = slab_size * size_of(type);
  if (slab_size > 2 * task_size && (slabs < enough_tasks || slab_bytes > slab_cache_bytes)) {
    if (channels_last) {
      const std::int64_t wanted = std::max(least_positions, 2 * task_size / channels);
      tile_positions = std::min(positions, divide_up(wanted, granule) * granule);
    } else {
      tile_positions = std::min(positions, 2 * task_size);
      tile_channels = std::max<std::int64_t>(1, 2 * task_size / positions);
    }
  }
  tiles = divide_up(slab_channels, tile_channels) * divide_up(positions, tile_positions);
  wave = std::clamp<std::int64_t>(wave_bytes / slab_bytes, 1, slabs);

  const std::int64_t least_samples = divide_up(
      std::clamp(samples * positions / enough_tasks, least_positions / 4, least_positions),
      positions);
  task_slabs = std::min(sample_slabs(), divide_up(divide_up(task_size, slab_size), least_samples));
  task_samples = std::max(least_samples, task_size / (slab_size * task_slabs));
}

Tile NormTiling::slab(std::int64_t index) const {
  return {index / sample_slabs(), index % sample_slabs() * slab_channels, slab_channels, 0,
          positions};
}

Tile NormTiling::tile(std::int64_t slab_index, std::int64_t index) const {
  const Tile whole = slab(slab_index);
  const std::int64_t down = divide_up(positions, tile_positions);
  const std::int64_t channel = index / down * tile_channels;
  const std::int64_t position = index % down * tile_positions;
  return {whole.sample, whole.channel + channel, std::min(tile_channels, slab_channels - channel),
          position, std::min(tile_positions, positions - position)};
}

std::int64_t rows_to_join(std::int64_t channels, std::int64_t rows) {
  constexpr std::int64_t widest_vector = 16;
  constexpr std::int64_t wanted_width = 128;
  std::int64_t joined = channels > 256 ? 1 : widest_vector / std::gcd(channels, widest_vector);
  while (joined * channels < wanted_width) joined *= 2;
  // Each column has a fixed cost, which a few rows don't repay.
  while (joined > 1 && rows < 16 * joined) joined /= 2;
  return joined;
}

void Columns::repeat(std::int64_t period, std::int64_t count) {
  for (int array = 0; array < 4; ++array) {
    float* values = (*this)[array];
    for (std::int64_t i = period; i < count; i += period) std::copy_n(values, period, values + i);
  }
}

NormWriter::NormWriter(const CpuDevice& device, const NormKernels& kernels, NormLayout layout,
                       bool has_dy, bool streaming)
    : epilogue_(device, std::move(layout.epilogue), streaming),
      affine_(layout.src.channels_last ? kernels.affine_each : kernels.affine),
      streaming_(streaming) {
  const auto activation = FusedActivation::of(epilogue_.program().steps);
  // Rows are joined where the source's are dense, so the destination's must lie alike.
  if (!activation || !layout.dst || layout.dst->pitch != layout.src.pitch) return;
  fused_ = kernels.writer(layout.src.channels_last,
                          has_dy ? NormKernels::Second::gradient : NormKernels::Second::none,
                          activation->kind);
  dst_ = *layout.dst;
  alpha_ = activation->alpha;
}

void NormWriter::write_fused(const Call& call, const Tile& tile, const NormInput& x,
                             const NormInput& dy, Columns& k, std::int64_t joined) const {
  std::byte* dst = call.get<std::byte>(epilogue_.program().dst.slot);
  const auto run = [&](std::int64_t position, std::int64_t rows, std::int64_t columns) {
    const auto rows_of = [&](const NormInput& input) {
      return Rows{input.at(tile.sample, tile.channel, position), joined * input.view.pitch};
    };
    fused_({rows_of(x),
            rows_of(dy),
            dst + offset_in(dst_, tile.sample, tile.channel, position) * x.size,
            joined * dst_.pitch,
            rows,
            columns,
            {k[0], k[1], k[2], k[3]},
            alpha_,
            streaming_});
  };
  if (!dst_.channels_last) return run(tile.position, tile.channels, tile.positions);
  const std::int64_t rest = tile.positions % joined;
  run(tile.position, tile.positions / joined, joined * tile.channels);
  if (rest > 0) run(tile.position + tile.positions - rest, 1, rest * tile.channels);
}

void NormWriter::write(const Call& call, const NormTiling& tiling, const Tile& tile,
                       const NormInput& x, const NormInput* dy, Columns& k,
                       std::int64_t joined) const {
  if (fused_ != nullptr) return write_fused(call, tile, x, dy != nullptr ? *dy : x, k, joined);
  // The tile is a run of the flat index, in rows that are contiguous in the inputs.
  const bool last = tiling.channels_last;
  const std::int64_t width = last ? joined * tiling.channels : tile.positions;
  const std::int64_t begin =
      tile.sample * tiling.channels * tiling.positions +
      (last ? tile.position * tiling.channels : tile.channel * tiling.positions + tile.position);
  const auto first_of = [&](const NormInput& input) {
    return input.at(tile.sample, tile.channel, tile.position);
  };
  const std::byte* x_first = first_of(x);
  const std::byte* dy_first = dy != nullptr ? first_of(*dy) : nullptr;

  BlockBuffer<float> buffer;
  std::int64_t row = 0;
  std::int64_t column = 0;
  const auto write_block = [&](std::int64_t index, std::int64_t count) {
    // Runs that end in a part of a vector write past their end.
    const bool direct = epilogue_.program().steps.empty() && width % 16 == 0 && column % 16 == 0;
    float* target = direct ? epilogue_.direct_target(call, index, count) : nullptr;
    float* out = target != nullptr ? target : buffer.values;
    for (std::int64_t done = 0; done < count;) {
      const std::int64_t length = std::min(width - column, count - done);
      const auto skip = [&](const NormInput& input) {
        return (row * joined * input.view.pitch + column) * input.size;
      };
      const std::int64_t at = last ? column : row;
      affine_(x_first + skip(x), dy != nullptr ? dy_first + skip(*dy) : nullptr,
              {k[0] + at, k[1] + at, k[2] + at, k[3] + at}, out + done, length);
      done += length;
      column += length;
      if (column == width) {
        column = 0;
        ++row;
      }
    }
    if (target == nullptr) epilogue_.run(call, index, count, out);
  };
  epilogue_.for_each_block(call, begin, begin + tile.channels * tile.positions, write_block);
}

void load_parameter(const BlockKernels<float>& kernels, const std::byte* data, DType type,
                    std::int64_t first, std::int64_t count, float absent, float* out) {
  if (data == nullptr) return kernels.fill(absent, out, count);
  kernels.load(type)(data + first * size_of(type), out, count);
}

}  // namespace treadle::detail::cpu
