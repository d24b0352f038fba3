#pragma once

// Loops that copy short records, and move the parts of each in the same way.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace treadle::detail::cpu {

/// How a record is made from one record of each source.
struct Mixture {
  static constexpr int most_sources = 8;

  struct Place {
    int source;
    int offset;  ///< In that source's record.

    auto operator<=>(const Place&) const = default;
  };

  std::vector<int> steps;     ///< The size of each source's dense records, in bytes.
  std::vector<Place> places;  ///< Of each byte.
};

/// Writes `records` dense records.
using Mixer =
    std::function<void(const std::byte* const* sources, std::byte* dst, std::int64_t records)>;

inline constexpr int byte_block = 16;

/// Picks each block of a record from up to 8 runs of as many bytes. Every record must hold a block.
/// Empty if the processor can't shuffle bytes, or the blocks take over `mean_picks` runs on
/// average. `target` is one of Highway's.
Mixer byte_mixer(std::int64_t target, const Mixture& mixture, int mean_picks);

inline constexpr int word_piece = 64;
inline constexpr int most_word_pieces = 8;  ///< The work for each word grows with them.

/// Whether the processor's vectors hold a piece.
bool mixes_words(std::int64_t target);

/// Loads the sources' records in pieces, and picks words of 16 bits from all of them.
Mixer word_mixer(std::int64_t target, const Mixture& mixture);

}  // namespace treadle::detail::cpu
