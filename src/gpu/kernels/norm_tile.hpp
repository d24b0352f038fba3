#pragma once

// What both directions of group normalization share: a thread's walk through its tile, and the way
// from threads' sums to those of whole groups.

#include <algorithm>

#include "gpu/kernels/reduce.hpp"
#include "gpu/norm_tiling.hpp"

namespace treadle::detail::gpu {

/// Under `Sharing::split`, one launch sums and the next applies. The others do both at once.
enum class Phase : std::uint8_t { sum, apply, both };

/// A tensor with its view; the strides count bytes.
struct NormTensor {
  NormTensor() = default;
  NormTensor(void* data, const NormView& view, int size)
      : data(static_cast<std::byte*>(data)),
        sample_stride(view.sample_stride * size),
        pitch(view.pitch * size),
        size(size) {}

  /// Whether a walk that takes whole vectors of `anchor` finds whole, aligned vectors here. With
  /// channels first, the rows of both need only start at the same place in a vector.
  bool is_whole_beside(const NormTensor& anchor, bool channels_last, int channels) const {
    const auto apart = [&](std::int64_t own, std::int64_t anchors) {
      return own / size ^ (channels_last ? 0 : anchors / anchor.size);
    };
    const auto address = [](const void* at) { return reinterpret_cast<std::intptr_t>(at); };
    const std::int64_t all = apart(address(data), address(anchor.data)) |
                             apart(sample_stride, anchor.sample_stride) |
                             apart(pitch, anchor.pitch) | (channels_last ? channels : 0);
    return all % (vector_bytes / anchor.size) == 0;
  }

  std::byte* data;
  std::int64_t sample_stride;
  std::int64_t pitch;
  int size;
};

/// A work-group's tile.
struct NormTile {
  TREADLE_DEVICE NormTile(const NormTiling& t, int number) {
    const int column = divide(number, t.splits);
    split = number - column * t.splits;
    batch = divide(column, t.slabs);
    slab = column - batch * t.slabs;
    channel = slab * t.tile_channels;
    channels = at_most<int>(t.tile_channels, t.channels - channel);
    position = std::int64_t{split} * t.tile_positions;
    positions = static_cast<int>(clamp<std::int64_t>(t.positions - position, 0, t.tile_positions));
    group = divide(channel, t.group_channels);
    pieces = piece_of(t, channels - 1) + 1;
  }

  // In these two, channels count from the tile's first.
  TREADLE_DEVICE int piece_of(const NormTiling& t, int own) const {
    return divide(channel + own, t.group_channels) - group;
  }
  TREADLE_DEVICE int piece_start(const NormTiling& t, int piece) const {
    return clamp((group + piece) * t.group_channels - channel, 0, channels);
  }

  int batch;
  int slab;
  int split;
  int channel;
  int channels;
  std::int64_t position;
  int positions;
  int group;  ///< Of the first piece.
  int pieces;
};

/// A thread's vectors in one sample of a tile. With `Whole`, all of them are whole and aligned,
/// which saves most of the instructions around a load. With channels first, that leaves a few
/// elements at both ends of a row: its edges.
template <bool Last, int N, bool Whole>
struct NormWalk {
  /// Channels that a thread has.
  static constexpr int width = Last ? N : 1;
  static constexpr bool has_edges = Whole && !Last;

  /// The thread's vectors in one tensor.
  struct Track {
    std::byte* first;
    std::int64_t step;
  };

  /// With channels first, vectors are aligned to `anchor`'s rows.
  TREADLE_DEVICE NormWalk(Item item, const NormTiling& t, const NormTile& tile, std::int64_t sample,
                          const NormTensor& anchor)
      : t(t), tile(tile), sample(sample) {
    const int y = divide(item.thread(), t.across);
    const int x = item.thread() - y * t.across;
    own = Last ? x * N : y;
    channels = y < t.down ? clamp(tile.channels - own, 0, width) : 0;
    if (channels == 0) own = 0;
    copy = Last ? y : x;
    first = Last ? y : x * N;
    int end = tile.positions;
    if constexpr (!Last) {
      const int lead = lead_of(track(anchor).first, anchor.size, N);
      first += Whole ? at_most(-lead & (N - 1), end) : -lead;
      if constexpr (Whole) end = head() + body();
    }
    count = channels > 0 && end > 0 ? divide(end - first + t.step - 1, t.step) : 0;
  }

  static TREADLE_DEVICE std::byte* address(const NormTensor& tensor, std::int64_t sample,
                                           int channel, std::int64_t position) {
    return tensor.data + sample * tensor.sample_stride +
           (Last ? position * tensor.pitch + std::int64_t{channel} * tensor.size
                 : channel * tensor.pitch + position * tensor.size);
  }

  TREADLE_DEVICE Track track(const NormTensor& tensor) const {
    return {address(tensor, sample, tile.channel + own, tile.position + first),
            t.step * (Last ? tensor.pitch : tensor.size)};
  }

  TREADLE_DEVICE bool has(int i) const {
    return static_cast<unsigned>(i) < static_cast<unsigned>(count);
  }

  /// Calls `visit` with each of the thread's elements in the edges, as a distance from `first`.
  template <class Visit>
  TREADLE_DEVICE void for_each_edge(const Visit& visit) const {
#pragma unroll 1
    for (int i = copy; i < tile.positions - body() && channels > 0; i += t.across) {
      visit((i < head() ? i : i + body()) - first);
    }
  }
  /// A row's elements before its first whole vector, and in all of these.
  TREADLE_DEVICE int head() const { return first - copy * N; }
  TREADLE_DEVICE int body() const { return (tile.positions - head()) & -N; }

  /// Of a vector that exists. Its start is the epilogue's flat index.
  TREADLE_DEVICE Window<N> window(int i) const {
    const int at = first + i * t.step;
    const std::int64_t position = tile.position + at;
    const int channel = tile.channel + own;
    const std::int64_t start = Last ? (sample * t.positions + position) * t.channels + channel
                                    : (sample * t.channels + channel) * t.positions + position;
    if constexpr (Whole) return {start, 0, N};
    return {start, Last ? 0 : at_least(-at, 0), Last ? channels : at_most(tile.positions - at, N)};
  }

  // What is not read again makes way in the cache for what is.
  template <int Size>
  TREADLE_DEVICE Raw<Size, N> read(const Track& from, int i, Reuse reuse) const {
    const std::byte* at = from.first + i * from.step;
    if constexpr (Whole) {
      const auto* vector = reinterpret_cast<const Raw<Size, N>*>(at);
      return reuse == Reuse::never ? load_streaming(vector) : *vector;
    } else {
      return load<Size>(at, window(i));
    }
  }

  template <int Size>
  TREADLE_DEVICE void write(const Track& to, int i, const Raw<Size, N>& raw) const {
    std::byte* at = to.first + i * to.step;
    if constexpr (Whole) {
      store_streaming(reinterpret_cast<Raw<Size, N>*>(at), raw);
    } else {
      store(at, window(i), raw);
    }
  }

  /// The thread's channel in a lane, counting from the tile's first; lanes past its last repeat it.
  TREADLE_DEVICE int channel_in(int lane) const {
    return own + (Whole ? lane : at_least(at_most(lane, channels - 1), 0));
  }

  const NormTiling& t;
  const NormTile& tile;
  std::int64_t sample;
  int own;  ///< Its first channel, counting from the tile's.
  int channels;
  int copy;  ///< Among the threads that have these channels.
  int first;
  int count;
};

/// An element of a scale or shift.
TREADLE_DEVICE float parameter(const std::byte* data, DType type, int channel, float absent) {
  if (data == nullptr) return absent;
  return with_float_type(type, [&](auto t) -> float {
    return reinterpret_cast<const typename decltype(t)::type*>(data)[channel];
  });
}

/// In local memory: the sums of each thread for each of its channels, channel by channel.
template <bool Last>
struct ThreadSums {
  static std::size_t bytes(const NormTiling& t) {
    return (t.tile_channels * (Last ? t.down : int{t.across}) + 16) * sizeof(SumPair);
  }

  TREADLE_DEVICE ThreadSums(void* local, const NormTiling& t, int lanes)
      : entries(static_cast<SumPair*>(local)),
        copies(Last ? t.down : int{t.across}),
        swizzle_shift(31 - numeric::leading_zeros(static_cast<unsigned>(lanes * copies) | 16)) {}

  /// Swizzled, so that neighbouring threads write to different banks.
  TREADLE_DEVICE SumPair& operator[](int i) const {
    return entries[Last ? i ^ ((i >> swizzle_shift) & 15) : i];
  }

  template <class Walk, int Width>
  TREADLE_DEVICE void post(const Walk& walk, const Lanes<SumPair, Width>& sums) const {
    unrolled<Width>([&](int lane) {
      if (lane < walk.channels) (*this)[(walk.own + lane) * copies + walk.copy] = sums[lane];
    });
  }

  SumPair* entries;
  int copies;
  int swizzle_shift;
};

/// How the sums of a group's pieces meet: through scratch between two launches, and else in local
/// memory.
template <class Piece>
struct PieceExchange {
  const NormTiling& t;
  const NormTile& tile;
  Phase phase;
  Piece* local;
  Piece* scratch;  ///< This sample's.

  TREADLE_DEVICE void put(int piece, const Piece& sums) const {
    if (phase == Phase::both) {
      local[piece] = sums;
    } else {
      scratch[std::int64_t{tile.slab + tile.group + piece} * t.splits + tile.split] = sums;
    }
  }

  /// For each of the tile's pieces, calls `finish(team, piece, exists, length, get)`, where
  /// `get(i)` gives all the pieces of its group. It ends in a barrier.
  template <class Finish>
  TREADLE_DEVICE void collect(Item item, const Finish& finish) const {
    const bool clustered = phase == Phase::both && t.splits > 1;
    const auto meet = [&] { clustered ? item.cluster_barrier() : item.barrier(); };
    phase == Phase::both ? meet() : item.wait_for_previous_launch();
    for_each_segment(
        item, tile.pieces, t.group_pieces, [&](const Team& team, int piece, bool exists) {
          const int first_channel = (tile.group + piece) * t.group_channels;
          const int first = divide(first_channel, t.tile_channels);
          const int last = divide(first_channel + t.group_channels - 1, t.tile_channels);
          const Piece* all = scratch + std::int64_t{first + tile.group + piece} * t.splits;
          finish(team, piece, exists, (last - first + 1) * t.splits, [&](int i) -> Piece {
            if (phase != Phase::both) return all[i];
            return (clustered ? item.local_of_peer(local, i) : local)[piece];
          });
        });
    meet();
  }
};

inline Grid norm_grid(const NormTiling& t, std::size_t local_bytes) {
  return {t.work_groups(), t.threads, local_bytes,
          t.scheme == Sharing::cluster ? int{t.splits} : 1};
}

}  // namespace treadle::detail::gpu
