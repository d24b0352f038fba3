#pragma once

// Loops that copy short records, and move the parts of each in the same way.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace treadle::detail::cpu {

/// Records of up to 64 bytes, whose bytes all move alike.
struct RecordOrder {
  static constexpr int longest = 64;

  int size = 0;
  std::uint8_t sources[longest]{};  ///< Where each byte of a record comes from.
};

/// Copies `bytes` of whole records.
using RecordPermute = void (*)(const RecordOrder& order, const std::byte* src, std::byte* dst,
                               std::int64_t bytes);

/// `target` is one of Highway's. Null if the processor can't shuffle bytes.
RecordPermute record_permute(std::int64_t target);

/// How each 16 bytes of a record are picked from a few runs of 16, which may lie in different
/// tensors. It serves where `Mixture` does not.
struct ByteMixture {
  static constexpr int block = 16;
  static constexpr int most_picks = 8;

  struct Place {
    int source;
    int offset;  ///< In that source's record.
  };
  struct Pick {
    Place from;
    std::uint8_t order[block];  ///< Negative for the bytes that it leaves.
  };
  struct Block {
    int start = 0;
    int count = 0;
    Pick picks[most_picks];
  };

  /// From the size of each source's dense records, at least a block, and the place of each byte.
  /// None if a block needs too many picks.
  static std::optional<ByteMixture> of(std::vector<int> steps, std::span<const Place> places);

  std::vector<int> steps;
  std::vector<Block> blocks;
  int size = 0;
};

/// Writes `records` dense records.
using ByteMix = void (*)(const ByteMixture& mixture, const std::byte* const* sources,
                         std::byte* dst, std::int64_t records);

/// Null if the processor can't shuffle bytes.
ByteMix byte_mix_kernel(std::int64_t target);

/// How each record is mixed from some pieces, which may lie in different tensors. Sizes and places
/// count words of 16 bits.
struct Mixture {
  static constexpr int piece_size = 32;
  static constexpr int most_pieces = 8;  ///< The work for each word grows with them.
  static constexpr int longest = most_pieces * piece_size;

  struct Piece {
    int source = 0;  ///< Which of the tensors has it.
    int start = 0;
    int size = 0;
    int step = 0;  ///< To the next record's.
  };

  /// Adds the pieces of a source whose records are dense, and returns the place of their first
  /// word.
  int add(int source, int words) {
    const int first = piece_count * piece_size;
    for (int start = 0; start < words; start += piece_size)
      pieces[piece_count++] = {source, start, std::min(piece_size, words - start), words};
    size += words;
    return first;
  }

  int size = 0;
  int piece_count = 0;
  Piece pieces[most_pieces];
  std::uint16_t places[longest]{};  ///< Of a record's words, among those of the padded pieces.
};

/// Writes `records` dense records.
using Mix = void (*)(const Mixture& mixture, const std::byte* const* sources, std::byte* dst,
                     std::int64_t records);

/// Null if the processor's vectors are shorter than a piece.
Mix mix_kernel(std::int64_t target);

}  // namespace treadle::detail::cpu
