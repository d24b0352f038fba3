#include "cpu/contraction_epilogue.hpp"

#include <algorithm>
#include <limits>

#include "cpu/contraction_factors.hpp"

namespace treadle::detail::cpu::gemm {
namespace {

bool is_binary(const Step& step, BinaryAlg alg) {
  return step.action == Action::binary && step.binary == alg;
}

bool adds(const Step& step) {
  return is_binary(step, BinaryAlg::add) ||
         (step.action == Action::accumulate && step.alpha == 1 && step.beta == 0);
}

std::optional<std::array<float, 2>> clamp_of(const Step& step) {
  if (step.action != Action::eltwise) return std::nullopt;
  if (step.eltwise == EltwiseAlg::relu && step.alpha == 0) {
    return {{0, std::numeric_limits<float>::infinity()}};
  }
  if (step.eltwise != EltwiseAlg::clip && step.eltwise != EltwiseAlg::clip_v2) return std::nullopt;
  return {{step.alpha, step.beta}};
}

/// For the sliding kernels, all groups' columns are one axis.
Extent columns_of(const Product& product, const Blocking& blocking) {
  const Extent& column = product.columns;
  if (blocking.scheme != Scheme::slides) return column;
  const Extent& group = product.batch[0];
  return {.size = column.size * group.size, .dst = column.size > 1 ? column.dst : group.dst};
}

/// Whether the factors have changed places, and so the loops of rows and columns their meaning.
bool is_turned(const ContractionProblem& problem, const Product& product) {
  return product.b.slot == problem.a.slot;
}

}  // namespace

ProductEpilogue::ProductEpilogue(const CpuDevice& device, const ContractionProblem& problem,
                                 const Product& product, const Blocking& blocking)
    : device_(device),
      by_rows_(blocking.by_rows),
      rows_(count(product.rows)),
      columns_(columns_of(product, blocking).size),
      dst_(product.dst) {
  std::span<const Step> rest = problem.chain;
  // Sums that go to s32 as they are pass through everything as the bits of f32.
  to_float_ = !is_integer(blocking.word) || !rest.empty() || dst_.type != DType::s32;
  const bool sums_in_scratch = blocking.scheme == Scheme::slides
                                   ? problem.form == ContractionProblem::Form::weights
                                   : blocking.splits > 1;
  if (!sums_in_scratch) {
    const bool rows_adjoin = !by_rows_ && columns_of(product, blocking).dst == 1;
    rest = take_steps(problem, product, rows_adjoin,
                      blocking.has_panels() && !is_integer(blocking.word));
    if (rest.empty() && rows_adjoin && (dst_.type == DType::f32 || !to_float_)) return;
    only_narrows_ = rows_adjoin && addend_ < 0 && take_quantization(problem, rest);
  }
  const Along order = blocking.scheme == Scheme::slides         ? Along::batch
                      : by_rows_ != is_turned(problem, product) ? Along::rows
                                                                : Along::columns;
  Program program = product.epilogue(problem, order);
  program.steps.erase(program.steps.begin(), program.steps.end() - std::ssize(rest));
  if (!to_float_) {
    program.dst.type = DType::f32;
    program.conversion.keep_bits = true;
  }
  rest_ = std::make_unique<Evaluator<float>>(device, std::move(program));
}

std::span<const Step> ProductEpilogue::take_steps(const ContractionProblem& problem,
                                                  const Product& product, bool rows_adjoin,
                                                  bool takes_row_bias) {
  const Chain& chain = problem.chain;
  auto next = chain.begin();
  std::vector<Loop> rows = product.row_loops;
  std::vector<Loop> columns{product.column_loop};
  if (is_turned(problem, product)) std::swap(rows, columns);
  const auto is_by_column = [&] {
    const Dims& dims = problem.desc(next->operand.slot).dims();
    return std::ranges::all_of(rows, [&](const Loop& loop) { return dims[loop.axis] == 1; });
  };
  // Without padding to skip, strips take their rows in order.
  const auto is_by_row = [&] {
    const TensorDesc& operand = problem.desc(next->operand.slot);
    return takes_row_bias && product.bounds.guards == 0 && rows.size() == 1 &&
           operand.dims()[rows[0].axis] == operand.elements();
  };
  while (scales_ < 2 && next != chain.end() && is_binary(*next, BinaryAlg::mul) && is_by_column()) {
    ++scales_;
    ++next;
  }
  if (next != chain.end() && is_binary(*next, BinaryAlg::add) && is_by_column()) ++next;
  if (next != chain.begin()) {
    columns.insert(columns.end(), product.batch_loops.begin(), product.batch_loops.end());
    by_column_ = std::make_unique<Evaluator<float>>(
        device_,
        address(problem.tensors, dst_.slot, {chain.begin(), next}, product.corner, columns));
  }
  if (next != chain.end() && is_binary(*next, BinaryAlg::add) && is_by_row()) {
    rows.insert(rows.end(), product.batch_loops.begin(), product.batch_loops.end());
    by_row_ = std::make_unique<Evaluator<float>>(
        device_, address(problem.tensors, dst_.slot, {*next++}, product.corner, rows));
  }
  if (next != chain.end() && rows_adjoin && adds(*next) && next->operand.type == DType::f32 &&
      problem.desc(next->operand.slot).same_layout(problem.desc(dst_.slot))) {
    addend_ = next++->operand.slot;
  }
  if (next != chain.end()) clamp_ = clamp_of(*next);
  return {next + (clamp_ ? 1 : 0), chain.end()};
}

bool ProductEpilogue::take_quantization(const ContractionProblem& problem,
                                        std::span<const Step> steps) {
  const auto take = [&](BinaryAlg alg, DType type, int& slot) {
    if (steps.empty() || !is_binary(steps[0], alg) || steps[0].operand.type != type ||
        problem.desc(steps[0].operand.slot).elements() != 1) {
      return;
    }
    slot = steps[0].operand.slot;
    steps = steps.subspan(1);
  };
  take(BinaryAlg::div, DType::f32, dst_scale_);
  take(BinaryAlg::add, DType::s32, dst_zero_point_);
  return steps.empty();
}

Narrowing ProductEpilogue::narrowing(const Call& call, const Block& block) const {
  return {
      dst_.type, dst_scale_ < 0 ? 1 : *call.get<float>(dst_scale_),
      dst_zero_point_ < 0 ? -0.0F : static_cast<float>(*call.get<std::int32_t>(dst_zero_point_)),
      call.locate(dst_) + block.column * size_of(dst_.type)};
}

void ProductEpilogue::aim(const Call& call, const Block& block, std::int64_t offset,
                          Ending& ending) const {
  ending.to_float = to_float_;
  const int vectors = by_column_ ? static_cast<int>(by_column_->program().steps.size()) : 0;
  const std::int64_t pitch = round_up(block.columns, granule) + granule;
  thread_local ThreadBuffer buffer;
  auto* values = reinterpret_cast<float*>(
      buffer.take((vectors * pitch + (by_row_ ? block.rows + granule : 0)) * word_bytes));
  const auto fetch = [&](const Evaluator<float>& from, int step, std::int64_t first,
                         std::int64_t total) {
    for (std::int64_t done = 0; done < total; done += block_size) {
      const std::int64_t count = std::min(block_size, total - done);
      const float* fetched = from.fetch(call, step, first + done, count, values + done);
      if (fetched != values + done) std::copy_n(fetched, count, values + done);
    }
    return values;
  };
  for (int step = 0; step < vectors; ++step, values += pitch) {
    (step < scales_ ? ending.scales[step] : ending.bias) =
        fetch(*by_column_, step, block.batch * columns_ + block.column, block.columns);
  }
  if (by_row_) ending.row_bias = fetch(*by_row_, 0, block.batch * rows_ + block.row, block.rows);
  offset += dst_.offset + block.column;
  if (addend_ >= 0) ending.addend = call.get<float>(addend_) + offset;
  if (clamp_) {
    ending.clamps = true;
    ending.low = (*clamp_)[0];
    ending.high = (*clamp_)[1];
  }
  if (is_direct()) {
    ending.out = call.get<float>(dst_.slot) + offset;
    ending.out_offset = &Row::dst;
    ending.is_out_cold = true;
  }
}

void ProductEpilogue::finish_run(const Call& call, std::int64_t index, std::int64_t count,
                                 const float* x) const {
  for (std::int64_t done = 0; done < count; done += block_size) {
    rest_->run(call, index + done, std::min(block_size, count - done), x + done);
  }
}

void ProductEpilogue::finish(const Call& call, const Block& block, SumsOfBlock sums) const {
  if (!by_rows_) {
    const std::int64_t index = (block.batch * rows_ + block.row) * columns_ + block.column;
    const bool joined = block.columns == columns_ && sums.pitch == columns_;
    for (std::int64_t row = 0; row < (joined ? 1 : block.rows); ++row) {
      finish_run(call, index + row * columns_, block.columns * (joined ? block.rows : 1),
                 sums.data + row * sums.pitch);
    }
    return;
  }
  constexpr std::int64_t lines = 16;
  const std::int64_t pitch = odd_lines(block.rows);
  thread_local ThreadBuffer buffer;
  auto* turned = reinterpret_cast<float*>(buffer.take(lines * pitch * word_bytes));
  for (std::int64_t first = 0; first < block.columns; first += lines) {
    const std::int64_t width = std::min(lines, block.columns - first);
    device_.map.narrow.transpose(DType::f32)(sums.data + first, sums.pitch, turned, pitch, width,
                                             block.rows);
    for (std::int64_t i = 0; i < width; ++i) {
      const std::int64_t column = block.batch * columns_ + block.column + first + i;
      finish_run(call, column * rows_ + block.row, block.rows, turned + i * pitch);
    }
  }
}

}  // namespace treadle::detail::cpu::gemm
