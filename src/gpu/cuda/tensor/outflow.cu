#include "gpu/cuda/tensor/outflow.hpp"
#include "gpu/kernels/contraction.hpp"

namespace treadle::detail::gpu::tensor {
namespace {

/// Tensors share those of `table`'s axes that are alike.
TileStep describe(const TileTensor& tensor, const Lines& columns, std::vector<Axis>& table) {
  const auto add = [&](const std::vector<Axis>& own) {
    const int first = gemm::share_axes(table, own);
    return TileStep::Axes{static_cast<std::uint8_t>(first), static_cast<std::uint8_t>(own.size())};
  };
  const bool has_quads =
      tensor.has_runs_of(4) && (columns.used == columns.pitch || columns.used % 4 == 0);
  return {.data = nullptr,
          .formula = {},
          .type = tensor.access.type,
          .quads = has_quads                     ? Quads::aligned
                   : is_constant(tensor.columns) ? Quads::constant
                                                 : Quads::scattered,
          .same_in_all_rows = is_constant(tensor.rows),
          .batch = add(tensor.batch),
          .rows = add(tensor.rows),
          .columns = add(tensor.columns)};
}

/// One part's sums in scratch, in the order in which they are joined.
TileTensor part_of(const Product& product) {
  const bool swapped = is_swapped(product);
  const Axis column{swapped ? count(product.rows) : product.columns.size, 1};
  const Axis row{swapped ? product.columns.size : count(product.rows), column.size};
  return {{}, {{count(product.batch), row.size * row.stride}}, {row}, {column}};
}

void point_at(TileStep& step, std::byte* data) {
  step.data = data;
  if (step.quads == Quads::aligned && lead_of(data, size_of(step.type), 4) != 0) {
    step.quads = Quads::scattered;
  }
}

}  // namespace

std::optional<Outflow> Outflow::of(const ContractionProblem& problem, const Product& product,
                                   const TileChain& chain, const Lines& rows, const Lines& columns,
                                   int parts) {
  Outflow outflow;
  outflow.parts_ = parts;
  TileEpilogue& epilogue = outflow.epilogue_;
  epilogue.rows = rows;
  epilogue.columns = columns;
  const TileTensor dst = parts > 1 ? part_of(product) : chain.dst;
  std::vector<Axis> table;
  epilogue.dst = describe(dst, columns, table);
  epilogue.is_usual = chain.usual.has_value();
  if (epilogue.is_usual) {
    epilogue.dst_size = size_of(dst.access.type);
    epilogue.dst_rows = SmallAxes(dst.rows);
    epilogue.dst_columns = SmallAxes(dst.columns);
  }
  if (parts > 1) {
    auto joining = gemm::compact_epilogue(problem, product, product.along());
    if (!joining) return std::nullopt;
    outflow.joining_ = std::move(*joining);
    epilogue.part_bytes = round_up(outflow.joining_.count, usual_run) * sizeof(float);
  } else {
    if (chain.steps.size() > TileEpilogue::max_steps) return std::nullopt;
    outflow.tensors_.push_back(dst.access);
    for (const Step& step : chain.steps) {
      const int i = epilogue.step_count++;
      if (step.has_operand()) epilogue.steps[i] = describe(chain.operands[i], columns, table);
      epilogue.steps[i].formula = step;
      outflow.tensors_.push_back(step.operand);
    }
    epilogue.usual = chain.usual.value_or(UsualSteps{});
    if (epilogue.usual.activation >= 0)
      epilogue.activation = chain.steps[epilogue.usual.activation];
    // Exact sums pass through as bits.
    const bool stays_whole =
        problem.is_integer() && chain.steps.empty() && product.dst.type == DType::s32;
    epilogue.from_integers = problem.is_integer() && !stays_whole;
    if (stays_whole) epilogue.dst.type = DType::f32;
  }
  if (table.size() > TileEpilogue::max_axes) return std::nullopt;
  std::ranges::copy(table, epilogue.axes);
  return outflow;
}

TileEpilogue Outflow::bind(const Call& call) const {
  TileEpilogue bound = epilogue_;
  point_at(bound.dst, parts_ > 1 ? call.scratch : call.locate(tensors_[0]));
  for (int i = 0; i < bound.step_count; ++i) {
    if (const Access& access = tensors_[i + 1]; access.slot >= 0) {
      point_at(bound.steps[i], call.locate(access));
    }
  }
  if (bound.usual.bias >= 0) bound.bias = bound.steps[bound.usual.bias];
  if (const int tensor = std::max(bound.usual.residual, bound.usual.partner); tensor >= 0) {
    bound.tensor = bound.steps[tensor];
    if (bound.tensor.formula.action == Action::binary) bound.tensor.formula.alpha = 1;
  }
  const int run_bytes = std::min(usual_run * size_of(bound.dst.type), unit_bytes);
  bound.is_usual &=
      (lead_of(bound.dst.data, 1, run_bytes) | lead_of(bound.tensor.data, 1, run_bytes)) == 0;
  return bound;
}

void Outflow::join(const Call& call) const {
  if (parts_ == 1) return;
  const auto outlet = gemm::Outlet::of(joining_, call, call.scratch_at<float>(0),
                                       epilogue_.part_bytes / std::int64_t{sizeof(float)});
  gemm::join_parts(call.queue, outlet, joining_.count, parts_);
}

}  // namespace treadle::detail::gpu::tensor
