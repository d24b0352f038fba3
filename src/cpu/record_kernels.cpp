#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/record_kernels.cpp"
#include "cpu/record_kernels.hpp"

#include <hwy/foreach_target.h>

#include <algorithm>

#include "cpu/unrolled-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {

/// Each of a record's blocks of 16 bytes takes its share of every other.
template <int Blocks>
void permute_records(const RecordOrder& order, const std::byte* src, std::byte* dst,
                     std::int64_t bytes) {
  constexpr std::int64_t block = 16;
  const hn::Full128<std::uint8_t> tag;
  std::uint8_t picks[Blocks][Blocks * block];
  for (auto& row : picks) std::ranges::fill(row, 0x80);
  for (int i = 0; i < order.size; ++i)
    picks[order.sources[i] / block][i] = order.sources[i] % block;
  const std::int64_t size = order.size;
  const auto* from = reinterpret_cast<const std::uint8_t*>(src);
  auto* to = reinterpret_cast<std::uint8_t*>(dst);
  std::int64_t at = 0;
  // Each record overwrites what the one before spilled.
  for (; at + Blocks * block <= bytes; at += size) {
    prefetch_ahead(from + at, 1);
    prefetch_ahead(to + at, 1);
    hn::Vec<decltype(tag)> in[Blocks];
    HWY_UNROLL(4)
    for (int j = 0; j < Blocks; ++j) in[j] = hn::LoadU(tag, from + at + j * block);
    HWY_UNROLL(4)
    for (int i = 0; i < Blocks; ++i) {
      auto out = hn::Zero(tag);
      HWY_UNROLL(4)
      for (int j = 0; j < Blocks; ++j) {
        out = hn::Or(out, hn::TableLookupBytesOr0(in[j], hn::LoadU(tag, picks[j] + i * block)));
      }
      hn::StoreU(out, tag, to + at + i * block);
    }
  }
  for (std::int64_t i = 0; at + i < bytes; ++i) {
    to[at + i] = from[at + i / size * size + order.sources[i % size]];
  }
}

RecordPermute make_record_permute() {
  if constexpr (HWY_TARGET == HWY_SSE2) return nullptr;
  return [](const RecordOrder& order, const std::byte* src, std::byte* dst, std::int64_t bytes) {
    constexpr RecordPermute by_blocks[] = {permute_records<1>, permute_records<2>,
                                           permute_records<3>, permute_records<4>};
    by_blocks[(order.size - 1) / 16](order, src, dst, bytes);
  };
}

/// One block of some records. The blocks take turns to ask for a pick of the records after them.
template <int Picks>
void mix_block(const ByteMixture& mixture, const ByteMixture::Block& block, std::size_t turn,
               const std::byte* const* sources, std::byte* dst, std::int64_t records) {
  const hn::Full128<std::uint8_t> tag;
  const std::uint8_t* from[Picks];
  std::int64_t steps[Picks];
  hn::Vec<decltype(tag)> orders[Picks];
  unrolled<Picks>([&](int k) TREADLE_LAMBDA {
    const ByteMixture::Pick& pick = block.picks[k];
    steps[k] = mixture.steps[pick.from.source];
    from[k] = reinterpret_cast<const std::uint8_t*>(sources[pick.from.source]) + pick.from.offset;
    orders[k] = hn::LoadU(tag, pick.order);
  });
  const std::int64_t size = mixture.size;
  auto* to = reinterpret_cast<std::uint8_t*>(dst) + block.start;
  const ByteMixture::Place asked = block.picks[turn % Picks].from;
  const std::int64_t step = mixture.steps[asked.source];
  const std::byte* coming = sources[asked.source] + asked.offset + records * step;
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

void mix_bytes(const ByteMixture& mixture, const std::byte* const* sources, std::byte* dst,
               std::int64_t records) {
  for (std::size_t turn = 0; const ByteMixture::Block& block : mixture.blocks) {
    with_count<ByteMixture::most_picks>(block.count, [&](auto picks) TREADLE_LAMBDA {
      mix_block<decltype(picks)::value>(mixture, block, turn++, sources, dst, records);
    });
  }
}

ByteMix make_byte_mix_kernel() { return HWY_TARGET == HWY_SSE2 ? nullptr : mix_bytes; }

#if HWY_TARGET == HWY_AVX3
/// Each vector of a record takes its share of every pair of pieces.
template <int Pairs>
void mix_records(const Mixture& mixture, const std::byte* const* sources, std::byte* dst,
                 std::int64_t records) {
  constexpr int lanes = Mixture::piece_size;
  const hn::ScalableTag<std::uint16_t> tag;
  const std::uint16_t* from[2 * Pairs];
  std::int64_t steps[2 * Pairs];
  hn::Mask<decltype(tag)> present[2 * Pairs];
  unrolled<2 * Pairs>([&](int k) TREADLE_LAMBDA {
    const Mixture::Piece& piece = mixture.pieces[k];
    from[k] = reinterpret_cast<const std::uint16_t*>(sources[piece.source]) + piece.start;
    steps[k] = piece.step;
    present[k] = hn::FirstN(tag, piece.size);
  });
  const std::int64_t size = mixture.size;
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
      const auto places = hn::LoadU(tag, mixture.places + at);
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

Mix make_mix_kernel() {
#if HWY_TARGET == HWY_AVX3
  return [](const Mixture& mixture, const std::byte* const* sources, std::byte* dst,
            std::int64_t records) HWY_ATTR {
    with_count<Mixture::most_pieces / 2>(
        (mixture.piece_count + 1) / 2, [&](auto pairs) TREADLE_LAMBDA {
          mix_records<decltype(pairs)::value>(mixture, sources, dst, records);
        });
  };
#else
  return nullptr;
#endif
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

RecordPermute record_permute(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_record_permute)();
}

std::optional<ByteMixture> ByteMixture::of(std::vector<int> steps, std::span<const Place> places) {
  ByteMixture mixture{std::move(steps), {}, static_cast<int>(places.size())};
  // The last block overlaps the one before.
  for (int next = 0; next < mixture.size; next += block) {
    Block& own = mixture.blocks.emplace_back();
    own.start = std::min(next, mixture.size - block);
    for (int i = 0; i < block; ++i) {
      const Place place = places[own.start + i];
      Pick* pick = std::find_if(own.picks, own.picks + own.count, [&](const Pick& other) {
        return other.from.source == place.source && place.offset >= other.from.offset &&
               place.offset < other.from.offset + block;
      });
      if (pick == own.picks + own.count) {
        if (own.count++ == most_picks) return {};
        pick->from = {place.source, std::min(place.offset, mixture.steps[place.source] - block)};
        std::ranges::fill(pick->order, 0x80);
      }
      pick->order[i] = static_cast<std::uint8_t>(place.offset - pick->from.offset);
    }
  }
  return mixture;
}

ByteMix byte_mix_kernel(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_byte_mix_kernel)();
}

Mix mix_kernel(std::int64_t target) { return TREADLE_FOR_TARGET(target, make_mix_kernel)(); }

}  // namespace treadle::detail::cpu
#endif
