#pragma once

// What both directions of group normalization share: a thread's walk through its tile, and the way
// from threads' sums to those of whole groups.

#include <algorithm>

#include "gpu/kernels/reduce.hpp"
#include "gpu/norm_tiling.hpp"

namespace treadle::detail::gpu {

/// Under `NormScheme::split`, one launch sums and the next applies. The others do both at once.
enum class Phase : std::uint8_t { sum, apply, both };

/// A tensor with its view; the strides count bytes.
struct NormTensor {
  NormTensor() = default;
  NormTensor(void* data, const NormView& view, int size)
      : data(static_cast<std::byte*>(data)),
        sample_stride(view.sample_stride * size),
        pitch(view.pitch * size),
        size(size) {}

  std::byte* data;
  std::int64_t sample_stride;
  std::int64_t pitch;
  int size;
};

/// A work-group's tile.
struct NormTile {
  TREADLE_DEVICE NormTile(const NormTiling& t, std::uint32_t number) {
    split = static_cast<int>(number % t.splits);
    slab = static_cast<int>(number / t.splits % t.slabs);
    batch = number / t.splits / t.slabs;
    channel = slab * t.tile_channels;
    channels = at_most(t.tile_channels, t.channels - channel);
    position = std::int64_t{split} * t.tile_positions;
    positions = static_cast<int>(
        clamp<std::int64_t>(t.positions - position, 0, t.tile_positions));
    group = channel / t.group_channels;
    pieces = (channel + channels - 1) / t.group_channels - group + 1;
  }

  /// Where a piece starts, counting from the tile's first channel.
  TREADLE_DEVICE int piece_start(const NormTiling& t, int piece) const {
    return clamp((group + piece) * t.group_channels - channel, 0, channels);
  }

  std::uint32_t batch;
  int slab;
  int split;
  int channel;
  int channels;
  std::int64_t position;
  int positions;
  int group;  ///< Of the first piece.
  int pieces;
};

/// A thread's vectors in one sample of a tile.
template <bool Last, int N>
struct NormWalk {
  /// Channels that a thread has.
  static constexpr int width = Last ? N : 1;

  /// With channels first, vectors are aligned to `anchor`'s rows.
  TREADLE_DEVICE NormWalk(Item item, const NormTiling& t, const NormTile& tile, std::int64_t sample,
                          const NormTensor& anchor)
      : sample(sample), tile_position(tile.position), positions(tile.positions) {
    const int x = item.thread() % t.across;
    const int y = item.thread() / t.across;
    own = Last ? x * N : y;
    channel = tile.channel + own;
    channels = y < t.down ? clamp(tile.channels - own, 0, width) : 0;
    copy = Last ? y : x;
    step = Last ? t.down : t.across * N;
    first = Last ? y : 0;
    if constexpr (!Last) first = x * N - lead_of(address(anchor, 0), anchor.size, N);
    count = channels > 0 && positions > 0 ? (positions - first + step - 1) / step : 0;
  }

  TREADLE_DEVICE std::byte* address(const NormTensor& tensor, int i) const {
    const std::int64_t position = tile_position + first + i * step;
    return tensor.data + sample * tensor.sample_stride +
           (Last ? position * tensor.pitch + std::int64_t{channel} * tensor.size
                 : channel * tensor.pitch + position * tensor.size);
  }

  /// Empty for i outside 0 to count - 1. Its start is the epilogue's flat index.
  TREADLE_DEVICE Window<N> window(const NormTiling& t, int i) const {
    const int at = first + i * step;
    const std::int64_t position = tile_position + at;
    const bool exists = i >= 0 && i < count;
    if constexpr (Last) {
      return {(sample * t.positions + position) * t.channels + channel, 0, exists ? channels : 0};
    } else {
      return {(sample * t.channels + channel) * t.positions + position, at_least(-at, 0),
              exists ? at_most(positions - at, N) : 0};
    }
  }

  /// Calls `visit(lane, piece)` for each of the thread's channels; lanes past the last repeat it.
  template <class Visit>
  TREADLE_DEVICE void for_each_channel(const NormTiling& t, const NormTile& tile,
                                       const Visit& visit) const {
    const int start = channels > 0 ? channel : tile.channel;
    int piece = start / t.group_channels - tile.group;
    int left = t.group_channels - start % t.group_channels;
    unrolled<width>([&](int lane) {
      visit(lane, piece);
      if (--left == 0 && lane + 1 < channels) {
        left = t.group_channels;
        ++piece;
      }
    });
  }

  /// The thread's channels of a scale or shift.
  TREADLE_DEVICE Lanes<float, width> parameter(const std::byte* data, DType type,
                                               float absent) const {
    Lanes<float, width> values;
    unrolled<width>([&](int i) { values[i] = absent; });
    if (data == nullptr) return values;
    with_float_type(type, [&](auto t) {
      const auto* typed = reinterpret_cast<const typename decltype(t)::type*>(data) + channel;
      unrolled<width>([&](int i) {
        if (i < channels) values[i] = typed[i];
      });
    });
    return values;
  }

  std::int64_t sample;
  std::int64_t tile_position;
  int positions;
  int own;  ///< Its first channel, counting from the tile's.
  int channel;
  int channels;
  int copy;  ///< Among the threads that have these channels.
  int first;
  int step;
  int count;
};

/// Local memory: the sums of each thread for each of its channels, and those of each piece.
template <class Sums>
struct NormLocal {
  static std::size_t bytes(const NormTiling& t, bool last) {
    return (2 * t.max_tile_pieces() + t.tile_channels * (last ? t.down : t.across) + 8) * sizeof(Sums);
  }

  TREADLE_DEVICE NormLocal(std::byte* local, const NormTiling& t, const NormTile& tile, bool last,
                           int lanes)
      : pieces(reinterpret_cast<Sums*>(local)),
        groups(pieces + tile.pieces),
        entries(groups + tile.pieces),
        copies(last ? t.down : t.across) {
    while (last && 2 << swizzle_shift <= lanes * copies) ++swizzle_shift;
    swizzle_mask = last ? 7 : 0;
  }

  /// Channel by channel, swizzled so that neighbouring threads write to different banks.
  TREADLE_DEVICE Sums& entry(int i) const { return entries[i ^ ((i >> swizzle_shift) & swizzle_mask)]; }

  template <class Walk, int Width>
  TREADLE_DEVICE void post(const Walk& walk, const Lanes<Sums, Width>& sums) const {
    unrolled<Width>([&](int lane) {
      if (lane < walk.channels) entry((walk.own + lane) * copies + walk.copy) = sums[lane];
    });
  }

  Sums* pieces;
  Sums* groups;  ///< What the apply phase needs to know of each piece's group.
  Sums* entries;
  int copies;
  int swizzle_shift = 3;
  int swizzle_mask;
};

/// Where the sums of a tile's piece go: to scratch in the sum phase, else to local memory.
template <class Sums>
struct PieceExchange {
  const NormTiling& t;
  const NormTile& tile;
  Phase phase;
  Sums* local;
  Sums* scratch;  ///< This sample's.

  TREADLE_DEVICE void put(int piece, Sums sums) const {
    if (phase == Phase::both) {
      local[piece] = sums;
    } else {
      scratch[std::int64_t{tile.slab + tile.group + piece} * t.splits + tile.split] = sums;
    }
  }

  /// Has one thread call `finish(piece, sums)` with the sums of each piece's whole group.
  template <class Finish>
  TREADLE_DEVICE void collect(Item item, const Finish& finish) const {
    const bool clustered = phase == Phase::both && t.splits > 1;
    const auto meet = [&] { clustered ? item.cluster_barrier() : item.barrier(); };
    const auto slab_of = [&](int piece, int channel) {
      return ((tile.group + piece) * t.group_channels + channel) / t.tile_channels;
    };
    const auto length = [&](int piece) {
      return (slab_of(piece, t.group_channels - 1) - slab_of(piece, 0) + 1) * t.splits;
    };
    const auto get = [&](int piece, int i) -> Sums {
      if (phase == Phase::both) return (clustered ? item.local_of_peer(local, i) : local)[piece];
      return scratch[std::int64_t{slab_of(piece, 0) + tile.group + piece} * t.splits + i];
    };
    if (phase == Phase::both) meet();
    reduce_segments(item, tile.pieces, length(0), length, get, finish);
    meet();
  }
};

inline Grid norm_grid(const NormTiling& t, std::size_t local_bytes) {
  return {t.work_groups(), t.threads, local_bytes, t.scheme == NormScheme::cluster ? t.splits : 1};
}

}  // namespace treadle::detail::gpu
