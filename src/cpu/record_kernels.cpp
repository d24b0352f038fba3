#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/record_kernels.cpp"
#include "cpu/record_kernels.hpp"

#include <hwy/foreach_target.h>

#include <algorithm>
#include <array>

#include "cpu/unrolled-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int most_picks = 8;

struct Pick {
  Mixture::Place from;
  int step;
  std::uint8_t order[byte_block];  ///< Negative for the bytes that it leaves.
};

struct Block {
  int start = 0;
  int count = 0;
  Pick picks[most_picks];
};

/// False if the block needs too many.
bool choose_picks(const Mixture& mixture, Block& block) {
  std::array<std::pair<Mixture::Place, int>, byte_block> bytes;
  for (int i = 0; i < byte_block; ++i) bytes[i] = {mixture.places[block.start + i], i};
  std::ranges::sort(bytes);
  Pick* pick = nullptr;
  for (const auto& [place, i] : bytes) {
    if (pick == nullptr || pick->from.source != place.source ||
        place.offset >= pick->from.offset + byte_block) {
      if (block.count == most_picks) return false;
      pick = &block.picks[block.count++];
      pick->step = mixture.steps[place.source];
      pick->from = {place.source, std::min(place.offset, pick->step - byte_block)};
      std::ranges::fill(pick->order, 0x80);
    }
    pick->order[i] = static_cast<std::uint8_t>(place.offset - pick->from.offset);
  }
  return true;
}

/// One block of some records. The blocks take turns to ask for a pick of the records after them.
template <int Picks>
void mix_block(const Block& block, std::size_t turn, const std::byte* const* sources,
               std::byte* dst, std::int64_t size, std::int64_t records) {
  const hn::Full128<std::uint8_t> tag;
  const std::uint8_t* from[Picks];
  std::int64_t steps[Picks];
  hn::Vec<decltype(tag)> orders[Picks];
  unrolled<Picks>([&](int k) TREADLE_LAMBDA {
    const Pick& pick = block.picks[k];
    steps[k] = pick.step;
    from[k] = reinterpret_cast<const std::uint8_t*>(sources[pick.from.source]) + pick.from.offset;
    orders[k] = hn::LoadU(tag, pick.order);
  });
  auto* to = reinterpret_cast<std::uint8_t*>(dst) + block.start;
  const Pick& asked = block.picks[turn % Picks];
  const std::int64_t step = asked.step;
  const std::byte* coming = sources[asked.from.source] + asked.from.offset + records * step;
  HWY_UNROLL(4)
  for (; records > 0; --records, to += size, coming += step) {
    prefetch(coming, 1);
    auto out = hn::Zero(tag);
    unrolled<Picks>([&](int k) TREADLE_LAMBDA {
      out = hn::Or(out, hn::TableLookupBytesOr0(hn::LoadU(tag, from[k]), orders[k]));
      from[k] += steps[k];
    });
    hn::StoreU(out, tag, to);
  }
}

#if HWY_TARGET == HWY_AVX3
constexpr int piece_words = word_piece / 2;

/// Sizes and places count words.
struct Pieces {
  struct Piece {
    int source = 0;
    int start = 0;
    int size = 0;
    int step = 0;  ///< To the next record's.
  };

  int size = 0;  ///< Of a record.
  int count = 0;
  Piece pieces[most_word_pieces];
  /// Of a record's words, among those of the padded pieces.
  std::uint16_t places[most_word_pieces * piece_words]{};
};

/// Each vector of a record takes its share of every pair of pieces.
template <int Pairs>
void mix_words(const Pieces& table, const std::byte* const* sources, std::byte* dst,
               std::int64_t records) {
  constexpr int lanes = piece_words;
  const hn::ScalableTag<std::uint16_t> tag;
  const std::uint16_t* from[2 * Pairs];
  std::int64_t steps[2 * Pairs];
  hn::Mask<decltype(tag)> present[2 * Pairs];
  unrolled<2 * Pairs>([&](int k) TREADLE_LAMBDA {
    const Pieces::Piece& piece = table.pieces[k];
    from[k] = reinterpret_cast<const std::uint16_t*>(sources[piece.source]) + piece.start;
    steps[k] = piece.step;
    present[k] = hn::FirstN(tag, piece.size);
  });
  const std::int64_t size = table.size;
  const std::int64_t last = (size - 1) / lanes * lanes;
  const auto in_last = hn::FirstN(tag, size - last);
  auto* to = reinterpret_cast<std::uint16_t*>(dst);
  for (; records > 0; --records, to += size) {
    hn::Vec<decltype(tag)> in[2 * Pairs];
    unrolled<2 * Pairs>([&](int k) TREADLE_LAMBDA {
      prefetch_ahead(from[k], 1);
      in[k] = hn::MaskedLoad(present[k], tag, from[k]);
      from[k] += steps[k];
    });
    const auto mixed = [&](std::int64_t at) TREADLE_LAMBDA {
      const auto places = hn::LoadU(tag, table.places + at);
      // The instruction reads only the low bits of each place.
      const auto share = [&](int pair) TREADLE_LAMBDA {
        return hn::Vec<decltype(tag)>{
            _mm512_permutex2var_epi16(in[2 * pair].raw, places.raw, in[2 * pair + 1].raw)};
      };
      auto out = share(0);
      unrolled<Pairs - 1>([&](int k) TREADLE_LAMBDA {
        out = hn::IfThenElse(hn::Lt(places, hn::Set(tag, (k + 1) * 2 * lanes)), out, share(k + 1));
      });
      prefetch_ahead(to + at, 1);
      return out;
    };
    for (std::int64_t at = 0; at < last; at += lanes) hn::StoreU(mixed(at), tag, to + at);
    hn::BlendedStore(mixed(last), in_last, tag, to + last);
  }
}
#endif

}  // namespace

Mixer make_byte_mixer(const Mixture& mixture, int mean_picks) {
  if constexpr (HWY_TARGET == HWY_SSE2) return {};
  const int size = static_cast<int>(mixture.places.size());
  std::vector<Block> blocks;
  int picks = 0;
  // The last block overlaps the one before.
  for (int next = 0; next < size; next += byte_block) {
    Block& block = blocks.emplace_back();
    block.start = std::min(next, size - byte_block);
    if (!choose_picks(mixture, block)) return {};
    picks += block.count;
  }
  if (picks > mean_picks * std::ssize(blocks)) return {};
  return [blocks = std::move(blocks), size](const std::byte* const* sources, std::byte* dst,
                                            std::int64_t records) HWY_ATTR {
    for (std::size_t turn = 0; const Block& block : blocks) {
      with_count<most_picks>(block.count, [&](auto count) TREADLE_LAMBDA {
        mix_block<decltype(count)::value>(block, turn++, sources, dst, size, records);
      });
    }
  };
}

Mixer make_word_mixer([[maybe_unused]] const Mixture& mixture) {
#if HWY_TARGET == HWY_AVX3
  Pieces table;
  int firsts[Mixture::most_sources];
  for (int source = 0; source < std::ssize(mixture.steps); ++source) {
    firsts[source] = table.count * piece_words;
    const int words = mixture.steps[source] / 2;
    for (int start = 0; start < words; start += piece_words)
      table.pieces[table.count++] = {source, start, std::min(piece_words, words - start), words};
  }
  for (std::size_t i = 0; i < mixture.places.size(); i += 2) {
    const auto [source, offset] = mixture.places[i];
    table.places[table.size++] = static_cast<std::uint16_t>(firsts[source] + offset / 2);
  }
  return [table](const std::byte* const* sources, std::byte* dst, std::int64_t records) HWY_ATTR {
    with_count<most_word_pieces / 2>((table.count + 1) / 2, [&](auto pairs) TREADLE_LAMBDA {
      mix_words<decltype(pairs)::value>(table, sources, dst, records);
    });
  };
#else
  return {};
#endif
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

Mixer byte_mixer(std::int64_t target, const Mixture& mixture, int mean_picks) {
  return TREADLE_FOR_TARGET(target, make_byte_mixer)(mixture, mean_picks);
}

bool mixes_words(std::int64_t target) { return target == HWY_AVX3; }

Mixer word_mixer(std::int64_t target, const Mixture& mixture) {
  return TREADLE_FOR_TARGET(target, make_word_mixer)(mixture);
}

}  // namespace treadle::detail::cpu
#endif
