// From a tiling to launches of the `wgmma` kernel.

#include <cudaTypedefs.h>

#include "core/fail.hpp"
#include "gpu/contraction_entries.hpp"
#include "gpu/cuda/hopper/kernel.hpp"
#include "gpu/cuda/tensor/entries.hpp"

namespace treadle::detail::gpu::tensor {
namespace {

/// The engine links only the runtime, so that it loads on a machine with no driver.
template <class Function>
Function driver_function(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr), name);
  return reinterpret_cast<Function>(function);
}

CUtensorMap encode(const Boxes& boxes, int box_lines, const Call& call) {
  static const auto encode_tiled =
      driver_function<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  static const auto encode_window =
      driver_function<PFN_cuTensorMapEncodeIm2col_v12000>("cuTensorMapEncodeIm2col");
  const int size = size_of(boxes.tensor.type);
  // Floats are rounded to tf32 on the way.
  const CUtensorMapDataType type = size == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                   : size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                               : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  std::array<cuuint64_t, box_axes> sizes{};
  std::array<cuuint64_t, box_axes> strides{};
  for (int axis = 0; axis < box_axes; ++axis) {
    sizes[axis] = boxes.sizes[axis];
    strides[axis] = sizes[axis] > 1 ? boxes.strides[axis] * size : unit_bytes;
  }
  const auto [first, second, third] = boxes.pixel_steps;
  const std::array<cuuint32_t, box_axes> steps{1, cuuint32_t(first), cuuint32_t(second),
                                               cuuint32_t(third), 1};
  const std::array<cuuint32_t, box_axes> box{cuuint32_t(box_row_bytes / size),
                                             cuuint32_t(box_lines), 1, 1, 1};
  CUtensorMap map;
  void* const data = call.locate(boxes.tensor);
  const CUresult status =
      boxes.is_window
          ? encode_window(&map, type, boxes.rank, data, sizes.data(), &strides[1],
                          boxes.lower.data(), boxes.upper.data(), box[0], box[1], steps.data(),
                          CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
          : encode_tiled(&map, type, boxes.rank, data, sizes.data(), &strides[1], box.data(),
                         steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                         CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail(ErrorCode::device, "cuda: describing a tensor to the copy engine failed: error {}",
         static_cast<int>(status));
  }
  return map;
}

Schedule schedule_of(const HopperTiling& tiling, std::int64_t batches) {
  const HopperCut& cut = tiling.cut;
  const auto [rows, columns] = cut.tiles;
  // The tiles that run together then cover about a square.
  const std::int64_t height =
      std::min<std::int64_t>(rows, 2048 / (cut.rings[0].tile_lines * cut.rings[1].sharers));
  const auto whole_jobs = static_cast<int>(rows * columns * batches * cut.parts.count);
  const int tile_lines = cut.rings[1].tile_lines;
  return {.jobs = static_cast<int>(whole_jobs + rows * cut.tail_tiles),
          .tiles = rows * columns,
          .band_tiles = height * columns,
          .heights = {height, std::max<std::int64_t>(rows % height, 1)},
          .whole_bands = static_cast<int>(rows / height),
          .parts = cut.parts.count,
          .steps = static_cast<int>(tiling.boxed.steps),
          .steps_per_part = cut.parts.steps,
          .blocks = tile_lines / block_lines,
          .first_tail_job = whole_jobs,
          .first_tail_line = static_cast<int>(columns * cut.rings[0].sharers * tile_lines),
          .tail_blocks = cut.tail.tile_lines / block_lines,
          .rows = rows};
}

class HopperRoutine final : public Routine {
 public:
  HopperRoutine(const Facts& facts, const HopperTiling& tiling, Operands operands,
                std::int64_t batches, Outflow outflow, bool follows_sibling)
      : facts_(facts),
        sides_(tiling.boxed.sides),
        dst_(tiling.dst),
        packs_(tiling.cut.packs),
        outflow_(std::move(outflow)) {
    const HopperCut& cut = tiling.cut;
    for (int side = 0; side < 2; ++side) {
      const Boxes& boxes = sides_[side];
      Feed& feed = kernel_.feeds[side];
      std::ranges::copy(boxes.coordinates, feed.coordinates);
      feed.ring = cut.rings[side];
      feed.slots = (feed.ring.end - feed.ring.start) / feed.ring.slot_bytes;
      feed.reuse = boxes.reuse;
      feed.kind = boxes.is_window         ? static_cast<CopyKind>(boxes.rank - 3)
                  : feed.ring.sharers > 1 ? CopyKind::box_to_both
                                          : CopyKind::box;
      feed.shift_units = boxes.shift * box_row_bytes / unit_bytes;
      feed.end_of_shifts = boxes.reuse * feed.shift_units;
      feed.slot_units = feed.ring.slot_bytes / unit_bytes;
      feed.ring_units = feed.slots * feed.slot_units;
    }
    kernel_.schedule = schedule_of(tiling, batches);
    kernel_.tail = cut.tail;
    kernel_.stages = cut.stages;
    kernel_.cluster = cut.cluster();
    kernel_.loop = HopperArguments::loop_number(
        operands, (sides_[0].along_terms ? 0 : 1) + (sides_[1].along_terms ? 0 : 2));
    kernel_.turned = cut.turned;
    kernel_.depth = box_row_bytes / element_bytes(operands);
    kernel_.alternate = cut.alternate;
    kernel_.follows_sibling = follows_sibling;
    reserve(outflow_.scratch_bytes());
  }

  void run(const Call& call) const override {
    HopperArguments kernel = kernel_;
    for (int side = 0; side < 2; ++side) {
      kernel.maps[side] = encode(sides_[side], kernel.feeds[side].ring.box_lines, call);
    }
    if (kernel.tail.tile_lines > 0) kernel.maps[2] = encode(sides_[1], kernel.tail.box_lines, call);
    kernel.epilogue = outflow_.bind(call);
    const bool packs = packs_ && kernel.epilogue.is_usual;
    const void* const function =
        packs ? prepare<HopperKernel<true>>(facts_) : prepare<HopperKernel<false>>(facts_);
    kernel.has_dst_map = packs && dst_.has_value();
    if (kernel.has_dst_map) kernel.dst_map = encode(*dst_, chunk_rows, call);
    const int clusters = std::min(kernel.schedule.jobs, facts_.multiprocessors / kernel.cluster);
    launch_entry(
        call.queue, function, &kernel,
        {.groups = clusters * kernel.cluster,
         .threads = HopperArguments::max_threads,
         .local_bytes = static_cast<std::size_t>(kernel.feeds[1].ring.end + hopper_fixed_bytes),
         .cluster = kernel.cluster});
    outflow_.join(call);
  }

 private:
  HopperArguments kernel_{};
  Facts facts_;
  std::array<Boxes, 2> sides_;
  std::optional<Boxes> dst_;
  bool packs_;
  Outflow outflow_;
};

/// Two groups multiply what is in local memory, again and again.
struct PeakKernel {
  static constexpr int max_threads = 32 * consumer_warps;
  static constexpr int min_resident = 1;
  static constexpr int columns = 256;
  static constexpr int local_bytes = (block_lines + columns) * box_row_bytes;

  std::uint32_t* sink;
  int steps;
  int element_bytes;

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    for (int i = item.thread(); i < local_bytes / 4; i += max_threads) {
      reinterpret_cast<std::uint32_t*>(local)[i] = peak_word(i);
    }
    show_to_copy_engine();
    item.barrier();
    std::uint32_t sums[columns / 2]{};
    with_number<3>(element_bytes / 2, [&](auto number) {
      constexpr Operands kinds[] = {Operands::s8_s8, Operands::bf16, Operands::tf32};
      const std::uint32_t a = local_address(local) / unit_bytes;
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
        start_step<kinds[decltype(number)::value], 0, columns>(
            sums, a, a + block_lines * box_row_bytes / unit_bytes, 1);
        wait_for_products<1>();
      }
      wait_for_products<0>();
      pin<columns / 2>(sums);
    });
    keep(sums, sink);
  }
};

constexpr const char* no_hopper = "the device is no sm_90";

}  // namespace

Answer plan_wgmma(const Planner& planner, const ContractionProblem& problem) {
  const Facts& facts = nvidia_device(planner).tensor_facts;
  if (!facts.has_wgmma) return no_hopper;
  bool follows_whole = false;  // Whether the product before had no parts, which use scratch.
  std::vector<int> aligned{problem.a.slot, problem.b.slot};
  Answer answer = plan_each_product(planner, problem, [&](const Product& product) -> Answer {
    if (const char* obstacle = tensor_obstacle(problem, product)) return obstacle;
    if (count(product.terms) == 0) return plan_mma_product(facts, problem, product);
    if (wastes_steps(problem, product)) return "it has too few channels to fill a step";
    const TileChain chain(problem, product);
    const auto tiling = choose_hopper_tiling(facts, problem, product, chain);
    if (!tiling) return "a factor's layout or its window is beyond the copy engine";
    const auto& sides = tiling->boxed.sides;
    const bool turned = tiling->cut.turned;
    const int parts = tiling->cut.parts.count;
    auto outflow = Outflow::of(problem, product, chain, sides[turned ? 1 : 0].lines,
                               sides[turned ? 0 : 1].lines, parts);
    if (!outflow) return long_chain;
    if (turned) std::ranges::copy(chain.usual_slots(), std::back_inserter(aligned));
    return std::make_unique<HopperRoutine>(
        facts, *tiling, *operands_of(sides[0].tensor.type, sides[1].tensor.type, problem.math),
        count(product.batch), std::move(*outflow), std::exchange(follows_whole, parts == 1));
  });
  return if_aligned(planner, problem, std::move(answer), std::move(aligned));
}

Answer plan_wgmma_peak(const Planner& planner, const PeakProblem& peak) {
  const Facts& facts = nvidia_device(planner).tensor_facts;
  if (!facts.has_wgmma) return no_hopper;
  const auto operands = operands_of(peak.a, peak.b, MathMode::strict);
  if (!operands) return "it has no products of these types";
  const int size = element_bytes(*operands);
  const std::int64_t each =
      std::int64_t{4} * block_lines * PeakKernel::columns * box_row_bytes / size;
  const auto steps = static_cast<int>(divide_up(peak.operations, each * facts.multiprocessors));
  return routine_of(
      [=](const Call& call) {
        launch(call.queue, PeakKernel{call.scratch_at<std::uint32_t>(0), steps, size},
               {facts.multiprocessors, PeakKernel::max_threads, PeakKernel::local_bytes});
      },
      sizeof(std::uint32_t));
}

}  // namespace treadle::detail::gpu::tensor
