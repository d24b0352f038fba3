// Contractions: the walk through a product's blocks, and what becomes of their sums.

#include <algorithm>
#include <optional>
#include <utility>

#include "cpu/contraction_factors.hpp"
#include "cpu/evaluator.hpp"

namespace treadle::detail::cpu::gemm {
namespace {

/// A chain that the kernels finish in their registers: any of a bias, the addition of a tensor
/// like dst, and ReLU, all in f32.
struct ShortChain {
  int bias = -1;  // Steps.
  int addend = -1;
  bool relu = false;
};

std::optional<ShortChain> find_short_chain(const ContractionProblem& problem,
                                           const Product& product, const Program& program) {
  if (program.dst.type != DType::f32 || product.columns.dst != 1) return std::nullopt;
  const Chain& steps = program.steps;
  int next = 0;
  const auto added = [&]() -> const TensorDesc* {
    if (next == std::ssize(steps)) return nullptr;
    const Step& step = steps[next];
    const bool adds = step.action == Action::accumulate
                          ? step.alpha == 1 && step.beta == 0
                          : step.action == Action::binary && step.binary == BinaryAlg::add;
    return adds && step.operand.type == DType::f32 ? &problem.desc(step.operand.slot) : nullptr;
  };
  ShortChain chain;
  if (const TensorDesc* desc = added()) {
    const Axis run = program.axes_of(steps[next].operand)[0];
    const auto broadcasts = [&](const Loop& loop) { return desc->dims()[loop.axis] == 1; };
    if (run.stride == 1 && run.size >= product.columns.size &&
        std::ranges::all_of(product.row_loops, broadcasts)) {
      chain.bias = next++;
    }
  }
  if (const TensorDesc* desc = added(); desc && desc->same_layout(problem.desc(product.dst.slot))) {
    chain.addend = next++;
  }
  chain.relu = next < std::ssize(steps) && steps[next].action == Action::eltwise &&
               steps[next].eltwise == EltwiseAlg::relu && steps[next].alpha == 0;
  return next + (chain.relu ? 1 : 0) == std::ssize(steps) ? std::optional(chain) : std::nullopt;
}

/// A depthwise product has one column, and groups that can stand in for the columns.
Product groups_as_columns(Product product) {
  product.columns = product.batch[0];
  product.batch.clear();
  return product;
}

/// Sums that go to s32 as they are pass through the evaluator as the bits of f32.
Program epilogue_of(const ContractionProblem& problem, const Product& product, Scheme scheme) {
  Program program =
      product.epilogue(problem, scheme == Scheme::lanewise ? Along::batch : product.along());
  if (scheme == Scheme::panels && problem.is_integer() && program.steps.empty() &&
      program.dst.type == DType::s32) {
    program.dst.type = DType::f32;
    program.conversion.keep_bits = true;
  }
  return program;
}

class ProductRun {
 public:
  ProductRun(const CpuDevice& device, const ContractionProblem& problem, const Product& product,
             Scheme scheme)
      : device_(device),
        evaluator_(device, epilogue_of(problem, product, scheme), 0),
        by_rows_(scheme != Scheme::lanewise && product.along() == Along::rows),
        product_(scheme == Scheme::lanewise ? groups_as_columns(product) : product),
        blocking_(
            choose_blocking({device.contraction, device.core_cache_bytes, device.threads.count()},
                            problem, product_, scheme)),
        multiply_(scheme == Scheme::panels ? device.contraction.panels(blocking_.word)
                  : scheme == Scheme::dots ? device.contraction.dots(product.b.type)
                                           : device.contraction.lanewise(product.a.type)),
        zero_points_{problem.a.zero_point, problem.b.zero_point},
        rows_(count(product_.rows)),
        batches_(count(product_.batch)) {
    const std::int64_t last_panel = product_.columns.size % blocking_.panel;
    const bool can_end =
        last_panel % device.contraction.lanes == 0 || last_panel < device.contraction.lanes;
    if ((scheme == Scheme::lanewise || (scheme == Scheme::panels && can_end)) && !by_rows_ &&
        blocking_.splits == 1) {
      short_chain_ = find_short_chain(problem, product_, evaluator_.program());
    }
  }

  std::size_t scratch_bytes() const {
    if (blocking_.splits == 1) return 0;
    return (blocking_.splits * batches_ * rows_ * split_pitch() + granule) * sizeof(float);
  }

  void run(const Call& call) const {
    const std::int64_t blocks = batches_ * blocking_.column_blocks * blocking_.row_blocks;
    device_.threads.run(blocks * blocking_.splits, [&](std::int64_t task) {
      sum_block(call, block(task % blocks), task / blocks);
    });
    if (blocking_.splits == 1) return;
    device_.threads.run(blocks, [&](std::int64_t task) { join_splits(call, block(task)); });
  }

 private:
  struct Block {
    std::int64_t batch;
    std::int64_t row;
    std::int64_t rows;
    std::int64_t column;
    std::int64_t columns;
  };

  struct Sums {
    float* data;
    std::int64_t pitch;
  };

  Block block(std::int64_t number) const {
    const auto take = [&](std::int64_t size) {
      return std::exchange(number, number / size) % size;
    };
    // Groups whose channels share cache lines follow each other.
    const bool groups_inner =
        product_.batch.size() == 1 && product_.batch[0].a < product_.rows[0].a;
    const std::int64_t group = groups_inner ? take(batches_) : 0;
    const std::int64_t down = take(blocking_.row_blocks);
    const std::int64_t row = down * blocking_.rows;
    const std::int64_t column = take(blocking_.column_blocks) * blocking_.columns;
    return {group + number, row, down + 1 == blocking_.row_blocks ? rows_ - row : blocking_.rows,
            column, std::min(blocking_.columns, product_.columns.size - column)};
  }

  std::int64_t whole_vectors(std::int64_t columns) const {
    return divide_up(columns, device_.contraction.lanes) * device_.contraction.lanes;
  }
  std::int64_t split_pitch() const { return whole_vectors(product_.columns.size); }

  Sums sums_of_split(const Call& call, const Block& block, std::int64_t split) const {
    const std::int64_t row = (split * batches_ + block.batch) * rows_ + block.row;
    return {call.scratch_at<float>(0) + row * split_pitch() + block.column, split_pitch()};
  }

  /// The flat index of the block's first element, unless the epilogue goes by rows.
  std::int64_t index_of(const Block& block) const {
    return (block.batch * rows_ + block.row) * product_.columns.size + block.column;
  }

  /// Cuts rows into runs, and gives each row its offsets.
  int list_rows(std::int64_t first, int rows, Run* runs, Extent* each) const {
    const Extent& step = product_.rows[0];
    int run_count = 0;
    for (int done = 0; done < rows;) {
      const Extent row = offsets(product_.rows, first + done);
      const std::int64_t length = std::min<std::int64_t>(row.size, rows - done);
      runs[run_count++] = {row, done, length};
      for (std::int64_t i = 0; i < length; ++i) {
        each[done++] = {.a = row.a + i * step.a,
                        .dst = row.dst + i * step.dst,
                        .position = row.position + i * step.position};
      }
    }
    return run_count;
  }

  /// Has the tile finish its sums and store them in dst, where its columns start at `offset`.
  void aim_at_dst(const Call& call, const ShortChain& chain, const Extent* rows,
                  std::int64_t offset, Tile& tile) const {
    const Chain& steps = evaluator_.program().steps;
    for (int r = 0; r < tile_rows; ++r) {
      const std::int64_t at = offset + rows[std::min(r, tile.row_count - 1)].dst;
      tile.out[r] = call.get<float>(product_.dst.slot) + at;
      if (chain.addend >= 0)
        tile.addend[r] = call.get<float>(steps[chain.addend].operand.slot) + at;
    }
    tile.ahead = tile_rows * product_.rows[0].dst;
  }

  const float* bias_of(const Call& call, const ShortChain& chain, const Block& block) const {
    if (chain.bias < 0) return nullptr;
    const Access& bias = evaluator_.program().steps[chain.bias].operand;
    return reinterpret_cast<const float*>(call.locate(bias)) +
           Cursor(evaluator_.program().axes_of(bias), index_of(block)).offset();
  }

  void sum_block(const Call& call, const Block& block, std::int64_t split) const {
    Extent batch = offsets(product_.batch, block.batch);
    batch.a += block.column * product_.columns.a;
    const auto zero_point = [&](int slot) { return slot < 0 ? 0 : *call.get<std::int32_t>(slot); };
    Factors factors(device_, product_, blocking_, call, batch,
                    {zero_point(zero_points_[0]), zero_point(zero_points_[1])});

    // With one chunk, each strip's sums are finished before the next needs their place.
    const bool keeps_all = blocking_.chunks > 1 || by_rows_;
    thread_local ThreadBuffer buffer;
    Sums sums{nullptr, whole_vectors(block.columns)};
    if (blocking_.splits > 1) {
      sums = sums_of_split(call, block, split);
    } else {
      const std::int64_t rows = keeps_all ? block.rows : most_strip_rows;
      sums.data = reinterpret_cast<float*>(buffer.take(rows * sums.pitch * word_bytes));
    }

    Run runs[most_strip_rows];
    Extent each[most_strip_rows];
    const std::int64_t first_chunk = blocking_.chunks * split / blocking_.splits;
    const std::int64_t end_chunk = blocking_.chunks * (split + 1) / blocking_.splits;
    for (std::int64_t chunk = first_chunk; chunk < end_chunk; ++chunk) {
      Tile tile{};
      tile.columns = block.columns;
      factors.start_chunk(chunk, block.column, tile);
      const bool ends = chunk + 1 == end_chunk && blocking_.splits == 1;
      const ShortChain* chain = ends && short_chain_ ? &*short_chain_ : nullptr;
      tile.ahead = tile_rows * sums.pitch;
      tile.to_float = ends && !evaluator_.program().conversion.keep_bits;
      if (chain != nullptr) {
        tile.bias = bias_of(call, *chain, block);
        tile.relu = chain->relu;
        tile.ends_early = true;
      }
      for (std::int64_t done = 0, rows = 0; done < block.rows; done += rows) {
        rows = block.rows - done > most_strip_rows ? strip_rows : block.rows - done;
        const int run_count = list_rows(block.row + done, static_cast<int>(rows), runs, each);
        factors.start_strip({runs, runs + run_count});
        float* strip = sums.data + (keeps_all ? done * sums.pitch : 0);
        for (int first = 0, height = 0; first < rows; first += height) {
          // A last tile of two rows couldn't keep the multipliers busy.
          const int left = static_cast<int>(rows) - first;
          height = left <= tile_rows ? left : left <= tile_rows + 2 ? tile_rows - 2 : tile_rows;
          factors.start_tile({each + first, each + first + height}, first, tile);
          for (int r = 0; r < tile_rows; ++r) {
            tile.out[r] = strip + (first + std::min(r, height - 1)) * sums.pitch;
            if (chunk > first_chunk) tile.partial[r] = tile.out[r];
          }
          if (chain != nullptr) {
            aim_at_dst(call, *chain, each + first, product_.dst.offset + batch.dst + block.column,
                       tile);
          }
          multiply_(tile);
        }
        if (ends && chain == nullptr && !by_rows_) {
          finish(call, {block.batch, block.row + done, rows, block.column, block.columns},
                 {strip, sums.pitch});
        }
      }
    }
    if (by_rows_ && blocking_.splits == 1) finish(call, block, sums);
  }

  void join_splits(const Call& call, const Block& block) const {
    thread_local ThreadBuffer buffer;
    const std::int64_t pitch = whole_vectors(block.columns);
    auto* total = reinterpret_cast<float*>(buffer.take(block.rows * pitch * word_bytes));
    std::fill_n(total, block.rows * pitch, 0.0F);
    for (std::int64_t split = 0; split < blocking_.splits; ++split) {
      const Sums part = sums_of_split(call, block, split);
      for (std::int64_t row = 0; row < block.rows; ++row) {
        for (std::int64_t i = 0; i < block.columns; ++i) {
          total[row * pitch + i] += part.data[row * part.pitch + i];
        }
      }
    }
    finish(call, block, {total, pitch});
  }

  void finish_run(const Call& call, std::int64_t index, std::int64_t count, const float* x) const {
    for (std::int64_t done = 0; done < count; done += block_size) {
      evaluator_.run(call, index + done, std::min(block_size, count - done), x + done);
    }
  }

  /// Runs the chain on a block's sums.
  void finish(const Call& call, const Block& block, Sums sums) const {
    const std::int64_t columns = product_.columns.size;
    if (!by_rows_) {
      const bool joined = block.columns == columns && sums.pitch == columns;
      for (std::int64_t row = 0; row < (joined ? 1 : block.rows); ++row) {
        finish_run(call, index_of(block) + row * columns, block.columns * (joined ? block.rows : 1),
                   sums.data + row * sums.pitch);
      }
      return;
    }
    constexpr std::int64_t lines = 16;
    const std::int64_t pitch = whole_vectors(block.rows) + lines;
    thread_local ThreadBuffer buffer;
    auto* turned = reinterpret_cast<float*>(buffer.take(lines * pitch * word_bytes));
    for (std::int64_t first = 0; first < block.columns; first += lines) {
      const std::int64_t width = std::min(lines, block.columns - first);
      evaluator_.kernels().transpose(DType::f32)(sums.data + first, sums.pitch, turned, pitch,
                                                 width, block.rows);
      for (std::int64_t i = 0; i < width; ++i) {
        const std::int64_t column = block.batch * columns + block.column + first + i;
        finish_run(call, column * rows_ + block.row, block.rows, turned + i * pitch);
      }
    }
  }

  const CpuDevice& device_;
  Evaluator<float> evaluator_;
  bool by_rows_;
  Product product_;
  Blocking blocking_;
  ContractionKernels::Multiply multiply_;
  std::array<int, 2> zero_points_;  // Slots.
  std::int64_t rows_;
  std::int64_t batches_;
  std::optional<ShortChain> short_chain_;
};

class ContractionRoutine final : public Routine {
 public:
  ContractionRoutine(const CpuDevice& device, const ContractionProblem& problem,
                     const std::vector<Product>& products, Scheme scheme) {
    std::size_t most = 0;
    runs_.reserve(products.size());
    for (const Product& product : products) {
      runs_.emplace_back(device, problem, product,
                         product.is_bias_gradient() ? Scheme::panels : scheme);
      most = std::max(most, runs_.back().scratch_bytes());
    }
    reserve(most);
  }

  void run(const Call& call) const override {
    for (const ProductRun& product : runs_) product.run(call);
  }

 private:
  std::vector<ProductRun> runs_;
};

const char* lanewise_obstacle(const ContractionProblem& problem, const Product& product) {
  if (product.batch[0].a != 1) return "the channels are not contiguous";
  if (product.packing.columns > 0) return "the weights are packed";
  if (problem.a.zero_point >= 0 || problem.b.zero_point >= 0) return "it has a zero point";
  // It sums in f32, which holds 256 products of bytes, or 64 of bytes less their zero points.
  const bool is_wide = product.a.type == DType::s32 || product.b.type == DType::s32;
  return problem.is_integer() && count(product.terms) > (is_wide ? 64 : 256)
             ? "f32 can't hold so long a sum of integers"
             : nullptr;
}

const char* dots_obstacle(const ContractionProblem& problem, const Product& product) {
  // With more rows, transposing b costs less than reading it for each few of them.
  if (count(product.rows) > 16) return "it has more than 16 rows";
  if (problem.is_integer() || (product.b.type > DType::f16 && product.b.type != DType::s8)) {
    return "the weights are not f32, bf16, f16 or, with a floating-point source, s8";
  }
  return product.packing.columns > 0 || product.terms[0].b != 1 || product.terms[0].size < 64
             ? "the weights have no contiguous runs of 64 terms"
             : nullptr;
}

const char* panels_obstacle(const ContractionKernels& kernels, const ContractionProblem& problem,
                            const Product& product) {
  const auto [columns, terms] = product.packing;
  if (columns > 0 && (columns % kernels.lanes != 0 || columns > kernels.widest_panel ||
                      terms != terms_in(choose_word(kernels, problem)))) {
    return "the weights are packed for another kernel";
  }
  const bool is_plain = product.batch.empty() || product.batch[0].a == 1 ||
                        problem.desc(problem.a.slot).elements() == 0;
  if (problem.is_depthwise() && problem.groups >= 4 &&
      (!is_plain || problem.a.zero_point >= 0 || problem.b.zero_point >= 0)) {
    return "it is depthwise, and faster on copies that the depthwise kernel takes";
  }
  return nullptr;
}

}  // namespace

Answer plan_contraction(const Planner& planner, const ContractionProblem& problem, Scheme scheme) {
  if (scheme == Scheme::lanewise && !problem.is_depthwise()) return "it is not depthwise";
  if (const char* obstacle = product_obstacle(problem)) return obstacle;
  const CpuDevice& device = device_of(planner);
  const std::vector<Product> products = lower(problem);
  for (const Product& product : products) {
    if (product.is_bias_gradient()) continue;
    const char* obstacle = scheme == Scheme::lanewise ? lanewise_obstacle(problem, product)
                           : scheme == Scheme::dots
                               ? dots_obstacle(problem, product)
                               : panels_obstacle(device.contraction, problem, product);
    if (obstacle != nullptr) return obstacle;
  }
  return std::make_unique<ContractionRoutine>(device, problem, products, scheme);
}

Answer plan_peak(const Planner& planner, const PeakProblem& peak) {
  const CpuDevice& device = device_of(planner);
  const Arguments factors{{"a", TensorDesc({1}, peak.a)}, {"b", TensorDesc({1}, peak.b)}};
  const Word word = choose_word(device.contraction, {.tensors = factors, .a = {0}, .b = {1}});
  constexpr int words = 256;
  const int panel = device.contraction.widest_panel;
  const std::int64_t tiles = peak.operations / (2 * tile_rows * panel * words * terms_in(word));
  return routine_of([&device, word, panel, tiles](const Call&) {
    const std::int64_t tasks = 8 * device.threads.count();
    device.threads.run(tasks, [&](std::int64_t task) {
      alignas(cache_line) float factor[words];
      alignas(cache_line) float out[tile_rows][granule];
      std::fill_n(factor, words, 1.0F / 3);
      const Segment segment{0, 0, words};
      std::array<std::uintptr_t, tile_rows> rows{};
      rows.fill(reinterpret_cast<std::uintptr_t>(factor));
      Tile tile{};
      tile.rows = rows.data();
      tile.row_count = tile_rows;
      tile.segments = &segment;
      tile.segment_count = 1;
      tile.a_step = word_bytes;
      tile.next = rows[0];
      tile.b = reinterpret_cast<const std::byte*>(factor);
      tile.columns = tile.panel = panel;
      std::copy_n(out, tile_rows, tile.out);
      const auto multiply = device.contraction.panels(word);
      for (std::int64_t i = task; i < tiles; i += tasks) multiply(tile);
    });
  });
}

}  // namespace treadle::detail::cpu::gemm
