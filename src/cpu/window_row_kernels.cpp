#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/window_row_kernels.cpp"
#include "cpu/window_row_kernels.hpp"

#include <hwy/foreach_target.h>

#include "cpu/runs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int lanes = Real::lanes;

/// Positions as quotients and remainders of the mapping's divisor. A remainder is kept less the
/// divisor, so that adding to it can't overflow.
struct Positions {
  Ints whole;
  Ints lacking;
};

TREADLE_MATH Positions first_positions(const window::Mapping& along, std::int64_t first_input,
                                       std::int64_t first_output, int channels) {
  const std::int64_t exact = along.scale * first_output + along.low;
  std::int64_t whole = window::divide_down(exact, along.divisor);
  std::int64_t lacking = exact - (whole + 1) * along.divisor;
  const std::int64_t whole_step = along.scale / along.divisor;
  const std::int64_t part_step = along.scale % along.divisor;
  std::int32_t each[2][lanes];
  for (int lane = 0, channel = 0; lane < lanes; ++lane) {
    each[0][lane] = static_cast<std::int32_t>(whole - first_input);
    each[1][lane] = static_cast<std::int32_t>(lacking);
    if (++channel < channels) continue;
    channel = 0;
    const std::int64_t carry = lacking + part_step >= 0 ? 1 : 0;
    lacking += part_step - carry * along.divisor;
    whole += whole_step + carry;
  }
  return {hn::LoadU(IntTag(), each[0]), hn::LoadU(IntTag(), each[1])};
}

void find_places(const window::Mapping& along, const window::Box& in, const window::Box& out,
                 RowPlaces& places) {
  using window::width;
  const int channels = out.count[window::channels];
  const int columns = lanes / channels;  // Of a vector.
  const auto whole_step = static_cast<int>(columns * along.scale / along.divisor);
  const Ints part_step = ints(static_cast<int>(columns * along.scale % along.divisor));
  const Ints divisor = ints(static_cast<int>(along.divisor));
  const Ints last = ints(in.count[width] - 1);
  const Ints first_alone = along.weighting == window::Weighting::linear ? last : ints(0);
  const auto share = [&](Ints part) TREADLE_LAMBDA {
    return Real(hn::ConvertTo(FloatTag(), part)) / hn::ConvertTo(FloatTag(), divisor);
  };
  std::int32_t channel_of[lanes];
  for (int lane = 0; lane < lanes; ++lane) channel_of[lane] = lane % channels;
  const Ints channel = hn::LoadU(IntTag(), channel_of);

  places.channels = channels;
  places.count = out.count[width] * channels;
  places.is_near = lanes > 4 && (whole_step + 2) * channels <= 2 * lanes;
  auto [whole, lacking] = first_positions(along, in.start[width], out.start[width], channels);
  for (int i = 0, left = out.count[width]; left > 0; i += lanes, left -= columns) {
    const Ints input = hn::Min(hn::Max(whole, ints(0)), last);
    hn::Store(hn::Add(hn::Mul(input, ints(channels)), channel), IntTag(), places.inputs + i);
    const auto has_next = hn::And(hn::Gt(whole, ints(-1)), hn::Lt(whole, first_alone));
    share(hn::Neg(lacking)).store(places.near + i);
    share(hn::IfThenElseZero(has_next, hn::Add(lacking, divisor))).store(places.far + i);

    lacking = hn::Add(lacking, part_step);
    const Ints stays = hn::BroadcastSignBit(lacking);
    lacking = hn::Sub(lacking, hn::AndNot(stays, divisor));
    whole = hn::Add(hn::Add(whole, ints(whole_step + 1)), stays);
  }
}

template <bool IsNear>
void resample(const RowPlaces& places, const float* in, float initial, float* out) {
  const FloatTag tag;
  const int channels = places.channels;
  const int step = lanes - lanes % channels;
  for (int i = 0, left = places.count; left > 0; i += lanes, left -= step, out += step) {
    const float* base = in + places.inputs[i];
    const Ints offsets = hn::Sub(hn::Load(IntTag(), places.inputs + i), ints(places.inputs[i]));
    const auto read = [&](const float* from) TREADLE_LAMBDA -> Real {
      if constexpr (!IsNear) return hn::GatherIndex(tag, from, offsets);
      return hn::TwoTablesLookupLanes(tag, hn::LoadU(tag, from), hn::LoadU(tag, from + lanes),
                                      hn::IndicesFromVec(tag, offsets));
    };
    prefetch(ahead(base), lanes);
    prefetch(ahead(out), lanes);
    const Real x = read(base);
    const Real far = Real::load(places.far + i);
    const Real between = multiply_add(read(base + channels), far, x * Real::load(places.near + i));
    store_results(select(far == 0.0F, x, between) + initial, out, left);
  }
}

}  // namespace

RowKernels make_row_kernels() {
  return {find_places, [](const RowPlaces& places, const float* in, float initial, float* out) {
            (places.is_near ? resample<true> : resample<false>)(places, in, initial, out);
          }};
}

}  // namespace treadle::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::detail::cpu {

RowKernels row_kernels(std::int64_t target) {
  return TREADLE_FOR_TARGET(target, make_row_kernels)();
}

}  // namespace treadle::detail::cpu
#endif
