// An implicit GEMM on `mma.sync`, for sm_80 and later. Like the portable kernel it keeps tables of
// its lines' and terms' places, so it takes any product.

#include "gpu/contraction_entries.hpp"
#include "gpu/cuda/tensor/entries.hpp"
#include "gpu/cuda/tensor/general_epilogue.hpp"
#include "gpu/cuda/tensor/ptx.hpp"
#include "gpu/cuda/tensor/usual_epilogue.hpp"
#include "gpu/kernels/contraction.hpp"

namespace treadle::detail::gpu::tensor {
namespace {

using gemm::Place;

constexpr int warps = 4;
constexpr int threads = 32 * warps;
constexpr int stages = 4;
/// A warp's lines of one side, at one step.
constexpr int block_bytes = warp_lines * mma_step_bytes;
constexpr int units_per_line = mma_step_bytes / unit_bytes;
/// Tiles along side 0 that work-groups take before the next along side 1.
constexpr int band = 16;
/// Each thread works out one term's places at a time.
constexpr int table_terms = threads;
constexpr int mma_kinds = static_cast<int>(Operands::e4m3_e4m3);

struct Side {
  const std::byte* data;
  gemm::Walk<1> lines;
  gemm::Walk<1> batches;
  gemm::Walk<1> terms;
  Position origin;
  Bounds bounds;
  Divisor<int> tiles;
  int blocks;
  Fetch fetch;
};

struct Tables {
  Place lines[(warps + 2) * warp_lines];  // A block more than the sides have, which is only read.
  Place terms[2][2][table_terms];         // Two in turn, for each side.
};

// Local memory is swizzled, so that eight lines of a fragment are in different banks.
TREADLE_DEVICE int along_terms(unsigned line, unsigned unit) {
  return line * mma_step_bytes + (unit ^ (line / 2 % 4)) * unit_bytes;
}
TREADLE_DEVICE int along_lines(unsigned term, unsigned unit) {
  return term * 2 * warp_lines + (unit ^ (term % 8)) * unit_bytes;
}

/// Copies one side's share of a step.
struct Copier {
  const Side& side;
  const Place* lines;
  const Place* terms;
  int size;
  int lines_left;
  int terms_left;
  std::byte* to;
  unsigned thread;

  /// The bytes of a unit, of whose run so many elements are left.
  TREADLE_DEVICE int bytes_of(int elements) const {
    return min(min(elements, unit_bytes) * size, unit_bytes);
  }

  TREADLE_DEVICE void copy_unit(int offset, const Place& line, const Place& term, int bytes) const {
    const bool inside = side.bounds.contains(line.position + term.position);
    start_copy(local_address(to) + offset, side.data + (inside ? line.offset + term.offset : 0),
               inside ? bytes : 0);
  }

  /// A side of one block copies nothing for the second. That is cheaper than a branch.
  template <Fetch How>
  TREADLE_DEVICE void copy_two_blocks(int first_block) const {
    if constexpr (How == Fetch::units_of_terms) {
      const unsigned unit = thread % units_per_line;
      const unsigned line = first_block * warp_lines + thread / units_per_line;
      const int first = unit * (unit_bytes >> size / 2);
      const Place term = terms[first];
      Lanes<Place, 4> own;
      unrolled<4>([&](int i) { own[i] = lines[line + 32 * i]; });
      unrolled<4>([&](int i) {
        if (i >= 2 * side.blocks) return;
        copy_unit(along_terms(line, unit) + i * (block_bytes / 2), own[i], term,
                  bytes_of(terms_left - first));
      });
    } else {
      const unsigned unit = thread % 8;
      const int line = first_block * warp_lines + unit * 8;
      const Place own_terms[2] = {terms[thread / 8], terms[thread / 8 + 16]};
      const Place own[2] = {lines[line], lines[line + warp_lines]};
      unrolled<4>([&](int i) {
        if (i >= 2 * side.blocks) return;
        copy_unit(first_block * block_bytes + along_lines(thread / 8, unit) + i * (block_bytes / 2),
                  own[i / 2], own_terms[i % 2], bytes_of(lines_left - line - i / 2 * warp_lines));
      });
    }
  }

  template <int Size>
  TREADLE_DEVICE void copy_elements() const {
    constexpr int per_unit = unit_bytes / Size;
    // Neighbouring threads have neighbouring lines, and each has two units of one.
    const int first_unit = thread / warp_lines * 2;
#pragma unroll 1
    for (int line = thread % warp_lines; line < side.blocks * warp_lines; line += warp_lines) {
      const Place own = lines[line];
      Lanes<std::uint32_t, 2 * per_unit> bits{};
      unrolled<2 * per_unit>([&](int i) {
        const Place term = terms[first_unit * per_unit + i];
        if (side.bounds.contains(own.position + term.position)) {
          bits[i] = *reinterpret_cast<const Unsigned<Size>*>(side.data + own.offset + term.offset);
        }
      });
      unrolled<2>([&](int unit) {
        Raw<Size, per_unit> raw{};
        unrolled<per_unit>([&](int i) { raw.set(i, bits[unit * per_unit + i]); });
        *reinterpret_cast<decltype(raw)*>(to + along_terms(line, first_unit + unit)) = raw;
      });
    }
  }

  TREADLE_DEVICE void copy(Fetch fetch) const {
    if (fetch == Fetch::elements) {
      return with_number<3>(size / 2,
                            [&](auto shift) { copy_elements<1 << decltype(shift)::value>(); });
    }
    with_number<2>(static_cast<int>(fetch), [&](auto number) {
      constexpr auto how = static_cast<Fetch>(decltype(number)::value);
      copy_two_blocks<how>(0);
      if (side.blocks > 2) copy_two_blocks<how>(2);
    });
  }
};

/// A warp's 64 lines at a step: for each half of the step, four fragments of 16 lines.
using Fragments = Lanes<Fragment, 8>;

/// Side 0's fragments have both halves of their lines first, and side 1's both halves of the terms.
template <int Number>
TREADLE_DEVICE Fragments load_fragments(Fetch fetch, std::uint32_t block, unsigned lane) {
  const int line_half = Number == 0 ? lane / 8 % 2 : lane / 16;
  const int term_half = Number == 0 ? lane / 16 : lane / 8 % 2;
  Fragments fragments;
  if (fetch == Fetch::units_of_lines) {
    unrolled<8>([&](int i) {
      fragments[i] =
          load_fragment<true>(block + along_lines(term_half * 8 + lane % 8, i % 4 * 2 + line_half) +
                              i / 4 * (block_bytes / 2));
    });
  } else {
    unrolled<8>([&](int i) {
      fragments[i] = load_fragment<false>(
          block + along_terms(line_half * 8 + lane % 8, i / 4 * 2 + term_half) +
          i % 4 * (block_bytes / 4));
    });
  }
  return fragments;
}

using Sums = std::uint32_t[4 * chunk_sums];

/// `operands` is among the first so many.
template <int Kinds = mma_kinds>
TREADLE_DEVICE void multiply(Operands operands, Sums& sums, Fragments& a, Fragments& b) {
  with_number<Kinds>(static_cast<int>(operands), [&](auto number) {
    constexpr auto kind = static_cast<Operands>(decltype(number)::value);
    if constexpr (kind == Operands::tf32) {
      unrolled<32>([&](int i) {
        a[i / 4][i % 4] = round_to_tf32(a[i / 4][i % 4]);
        b[i / 4][i % 4] = round_to_tf32(b[i / 4][i % 4]);
      });
    }
    unrolled<64>([&](int i) {
      const int half = i / 32;
      const Fragment& columns = b[half * 4 + i % 8 / 2];
      mma<kind>(sums + i % 32 * 4, a[i / 8], columns[i % 2 * 2], columns[i % 2 * 2 + 1]);
    });
  });
}

struct MmaKernel {
  static constexpr int max_threads = threads;
  static constexpr int min_resident = 2;

  Side sides[2];
  Divisor<int> parts;
  int steps;
  int steps_per_part;

  Operands operands;
  TileEpilogue epilogue;

  TREADLE_INLINE int stage_bytes() const {
    return (sides[0].blocks + sides[1].blocks) * block_bytes;
  }

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    const unsigned thread = item.thread();
    const unsigned lane = thread % 32;
    const int warp = __shfl_sync(all_lanes, thread / 32, 0);
    const int size = element_bytes(operands);
    const int depth = mma_step_bytes >> size / 2;
    auto& tables = *reinterpret_cast<Tables*>(local + stages * stage_bytes());

    const int tiles = sides[0].tiles * sides[1].tiles;
    const int tile = static_cast<int>(item.group()) % tiles;
    const int batch = divide(item.group() / tiles, parts);
    const int part = static_cast<int>(item.group()) / tiles - batch * parts;
    const int first_in_band = divide(tile, sides[1].tiles) / band * band;
    const int height = min(band, sides[0].tiles - first_in_band);
    const int in_band = tile - first_in_band * sides[1].tiles;
    const int first_lines[2] = {(first_in_band + in_band % height) * sides[0].blocks * warp_lines,
                                in_band / height * sides[1].blocks * warp_lines};
    const int first_term = part * steps_per_part * depth;
    const unsigned count = min(steps_per_part, steps - part * steps_per_part);
    const auto lines_of = [&](int number) {
      return tables.lines + number * sides[0].blocks * warp_lines;
    };

    unrolled<2>([&](int number) {
      const Side& side = sides[number];
      const std::int64_t origin = side.batches.at(batch).offsets[0];
#pragma unroll 1
      for (int i = thread; i < side.blocks * warp_lines; i += threads) {
        const int line = first_lines[number] + i;
        const auto point = side.lines.at(line);
        lines_of(number)[i] = {
            (origin + point.offsets[0]) * size,
            line < side.lines.count ? side.origin + point.position + gemm::exists : 0};
      }
    });
    const auto fill_terms = [&](int table) {
      const int term = first_term + table * table_terms + thread;
      unrolled<2>([&](int number) {
        const gemm::Walk<1>& terms = sides[number].terms;
        const auto point = terms.at(term);
        tables.terms[table % 2][number][thread] = {
            point.offsets[0] * size, term < terms.count ? point.position + gemm::exists : 0};
      });
    };
    fill_terms(0);

    const int blocks[2] = {warp % sides[0].blocks, warp / sides[0].blocks};
    Sums sums{};
    const auto run = [&](Fetch first, Fetch second, auto kinds) {
    // The first rounds only copy, and the last only multiply.
#pragma unroll 1
      for (unsigned next = 0; next < count + stages - 1; ++next) {
        wait_for_copies<stages - 2>();
        item.barrier();
        const std::uint32_t stage = local_address(local) + (next + 1) % stages * stage_bytes();
        Fragments a = load_fragments<0>(first, stage + blocks[0] * block_bytes, lane);
        Fragments b =
            load_fragments<1>(second, stage + (sides[0].blocks + blocks[1]) * block_bytes, lane);
        if (next < count) {
          const unsigned term = next * depth;
          unrolled<2>([&](int number) {
            const Side& side = sides[number];
            Copier{side,
                   lines_of(number),
                   tables.terms[term / table_terms % 2][number] + term % table_terms,
                   size,
                   static_cast<int>(side.lines.count) - first_lines[number],
                   static_cast<int>(side.terms.count) - first_term - static_cast<int>(term),
                   local + next % stages * stage_bytes() + number * sides[0].blocks * block_bytes,
                   thread}
                .copy(number == 0 ? first : second);
          });
          if (term % table_terms == 0) fill_terms(term / table_terms + 1);
        }
        end_group_of_copies();
        if (next >= stages - 1) multiply<decltype(kinds)::value>(operands, sums, a, b);
      }
    };
    // Few warps hide little, so 16-bit units get loops with few branches.
    if (size == 2 && sides[0].fetch != Fetch::elements && sides[1].fetch != Fetch::elements) {
      with_number<4>(static_cast<int>(sides[0].fetch) + 2 * static_cast<int>(sides[1].fetch),
                     [&](auto both) {
                       run(static_cast<Fetch>(decltype(both)::value % 2),
                           static_cast<Fetch>(decltype(both)::value / 2), Constant<2>{});
                     });
    } else {
      run(sides[0].fetch, sides[1].fetch, Constant<mma_kinds>{});
    }

    item.barrier();  // The chunks take the stages' place.
    std::byte* const buffer = local + warp * chunk_bytes;
    const ChunkPath path{batch,
                         part,
                         first_lines[0] + blocks[0] * warp_lines,
                         first_lines[1] + blocks[1] * warp_lines,
                         chunk_rows,
                         0,
                         warp_lines / chunk_rows};
    if (epilogue.is_usual) {
      UsualChunks chunks(epilogue, path, buffer, lane, false);
      chunks.prepare();
      chunks.finish(sums);
    } else {
      finish_any_chain(epilogue, path, buffer, lane, sums);
    }
  }
};

Extents padded(std::span<const Extent> axes) {
  Extents all;
  std::ranges::copy(axes, all.begin());
  return all;
}

/// compute-sanitizer counts a copy of part of a unit as a read of all of it. A factor that is an
/// output is a copy in scratch, which has room after it.
bool ends_inside_a_unit(const Argument& factor) {
  return !factor.is_output() && (factor.desc.bytes() - factor.desc.origin()) % unit_bytes != 0;
}

/// Multiplies fragments that are in registers, again and again.
struct PeakKernel {
  static constexpr int max_threads = threads;
  static constexpr int min_resident = 2;
  static constexpr int rounds = 64;

  std::uint32_t* sink;
  Operands operands;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    Fragments a;
    unrolled<32>([&](int i) { a[i / 4][i % 4] = peak_word(item.thread() * 32 + i); });
    Fragments b = a;
    Sums sums{};
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) multiply(operands, sums, a, b);
    keep(sums, sink);
  }
};

}  // namespace

Answer plan_mma_product(const Facts& facts, const ContractionProblem& problem,
                        const Product& product) {
  if (const char* obstacle = tensor_obstacle(problem, product)) return obstacle;
  if (product.batch.size() > Extents().size()) return "it has more than four axes of batches";
  MmaKernel kernel{};
  kernel.operands = operands_of(problem, product);
  if (is_fp8(kernel.operands)) return "it has no products of fp8";
  const MmaTiling tiling = choose_mma_tiling(facts, problem, product);

  std::array<Access, 2> factors{};
  std::int64_t groups = count(product.batch) * tiling.parts.count;
  for (int number = 0; number < 2; ++number) {
    const bool is_a = (number == 1) == is_swapped(product);
    const auto in = is_a ? &Extent::a : &Extent::b;
    factors[number] = is_a ? product.a : product.b;
    Side& side = kernel.sides[number];
    side.lines = {is_a ? product.rows : padded({&product.columns, 1}), {in}};
    side.batches = {padded(product.batch), {in}};
    side.terms = {product.terms, {in}};
    if (!is_a) std::ranges::fill(side.terms.steps, 0);  // Positions are a's.
    side.origin = is_a ? product.origin : 0;
    side.bounds = gemm::if_both_exist(is_a ? product.bounds : Bounds{});
    side.blocks = tiling.warps[number];
    side.tiles = divide_up(side.lines.count, side.blocks * warp_lines);
    side.fetch = is_a ? fetch_of_a(product) : fetch_of_b(product);
    if (ends_inside_a_unit(problem.tensors[factors[number].slot])) side.fetch = Fetch::elements;
    groups *= side.tiles;
  }
  kernel.parts = tiling.parts.count;
  kernel.steps =
      static_cast<int>(divide_up(count(product.terms) * size_of(product.a.type), mma_step_bytes));
  kernel.steps_per_part = tiling.parts.steps;

  auto outflow =
      Outflow::of(problem, product, TileChain(problem, product), Lines(kernel.sides[0].lines.count),
                  Lines(kernel.sides[1].lines.count), tiling.parts.count);
  if (!outflow) return long_chain;
  const std::size_t scratch = outflow->scratch_bytes();
  const Grid grid{groups, threads, stages * kernel.stage_bytes() + sizeof(Tables)};
  return routine_of(
      [=, outflow = std::move(*outflow)](const Call& call) {
        MmaKernel bound = kernel;
        for (int number = 0; number < 2; ++number) {
          Side& side = bound.sides[number];
          side.data = call.locate(factors[number]);
          if (lead_of(side.data, 1, unit_bytes) != 0) side.fetch = Fetch::elements;
        }
        bound.epilogue = outflow.bind(call);
        launch_entry(call.queue, prepare<MmaKernel>(facts), &bound, grid);
        outflow.join(call);
      },
      scratch);
}

Answer plan_mma(const Planner& planner, const ContractionProblem& problem) {
  return plan_each_product(planner, problem, [&](const Product& product) {
    return plan_mma_product(nvidia_device(planner).tensor_facts, problem, product);
  });
}

Answer plan_mma_peak(const Planner&, const PeakProblem& peak) {
  const auto operands = operands_of(peak.a, peak.b, MathMode::strict);
  if (!operands || is_fp8(*operands)) return "it has no products of these types";
  const std::int64_t each = std::int64_t{2} * warps * warp_lines * warp_lines * PeakKernel::rounds *
                            mma_step_bytes / element_bytes(*operands);
  return routine_of(
      [=](const Call& call) {
        launch(call.queue, PeakKernel{call.scratch_at<std::uint32_t>(0), *operands},
               {.groups = divide_up(peak.operations, each), .threads = threads});
      },
      sizeof(std::uint32_t));
}

}  // namespace treadle::detail::gpu::tensor
