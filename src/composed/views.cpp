#include "composed/views.hpp"

#include <algorithm>

#include "core/contraction_problem.hpp"
#include "ops/reduction.hpp"

namespace treadle::detail::composed {
namespace {

std::int64_t block_along(const TensorDesc& desc, int axis) {
  std::int64_t size = 1;
  for (const Block& block : desc.blocks()) size *= block.axis == axis ? block.size : 1;
  return size;
}

Dims without(const Dims& dims, int axis) {
  Dims rest;
  for (int i = 0; i < dims.size(); ++i) {
    if (i != axis) rest.push_back(dims[i]);
  }
  return rest;
}

void nothing(const ViewFrame& /*frame*/) {}

}  // namespace

TensorView TensorView::narrowed(int axis, std::int64_t first, std::int64_t count) const {
  Dims dims = desc.dims();
  dims[axis] = count;
  const std::int64_t skipped = desc.elements() == 0 ? 0 : first * stride(axis);
  return {{start.slot, start.offset + skipped * size_of(desc.dtype())},
          TensorDesc::strided(dims, desc.dtype(), desc.strides(), desc.blocks())};
}

TensorView TensorView::at(std::int64_t index, int axis) const {
  std::vector<Block> blocks(desc.blocks().begin(), desc.blocks().end());
  for (Block& block : blocks) block.axis -= block.axis > axis ? 1 : 0;
  return {narrowed(axis, index, 1).start,
          TensorDesc::strided(without(desc.dims(), axis), desc.dtype(),
                              without(desc.strides(), axis), blocks)};
}

TensorView TensorView::transposed() const {
  const int last = desc.rank() - 1;
  Dims dims = desc.dims();
  Dims strides = desc.strides();
  std::swap(dims[last - 1], dims[last]);
  std::swap(strides[last - 1], strides[last]);
  std::vector<Block> blocks(desc.blocks().begin(), desc.blocks().end());
  for (Block& block : blocks) {
    if (block.axis >= last - 1) block.axis = 2 * last - 1 - block.axis;
  }
  return {start, TensorDesc::strided(dims, desc.dtype(), strides, blocks)};
}

bool TensorView::can_merge(int axis) const {
  if (block_along(desc, axis) > 1) return false;
  const std::int64_t block = block_along(desc, axis + 1);
  return size(axis) == 1 || desc.elements() == 0 ||
         (size(axis + 1) % block == 0 &&
          (size(axis + 1) == block || stride(axis) == size(axis + 1) / block * stride(axis + 1)));
}

TensorView TensorView::merged(int axis) const {
  Dims dims = desc.dims();
  Dims strides = desc.strides();
  dims[axis + 1] *= size(axis);
  if (size(axis + 1) == block_along(desc, axis + 1)) strides[axis + 1] = stride(axis);
  dims[axis] = 1;
  return TensorView{start, TensorDesc::strided(dims, desc.dtype(), strides, desc.blocks())}.at(
      0, axis);
}

TensorView TensorView::strided(const Dims& dims, const Dims& strides) const {
  return {start, TensorDesc::strided(dims, desc.dtype(), strides)};
}

std::byte* ViewFrame::locate(ViewStart start) const {
  std::byte* base = start.slot < 0 ? call.scratch : call.get<std::byte>(start.slot);
  return base == nullptr ? nullptr : base + start.offset;
}

/// The slots of one part.
struct ViewComposer::Operands {
  Arguments tensors;
  std::vector<ViewStart> starts;
  int dst = -1;

  int add(const TensorView& view, Use use = Use::input) {
    tensors.push_back({"part", view.desc, use});
    starts.push_back(view.start);
    const int slot = static_cast<int>(starts.size()) - 1;
    if (use == Use::output) dst = slot;
    return slot;
  }

  Chain add(const ViewChain& steps) {
    Chain chain;
    for (const auto& [formula, operand] : steps) {
      chain.push_back({formula});
      if (!operand.given()) continue;
      const bool is_dst = operand.start.slot == starts[dst].slot &&
                          operand.start.offset == starts[dst].offset &&
                          operand.desc == tensors[dst].desc;
      chain.back().operand = {.slot = is_dst ? dst : add(operand), .type = operand.desc.dtype()};
    }
    return chain;
  }
};

ViewComposer::ViewComposer(const Planner& planner, const Arguments& tensors, MathMode math)
    : device_(planner.device),
      options_{.exclude = planner.options.exclude},
      tensors_(tensors),
      math_(math) {}

TensorView ViewComposer::argument(int slot) const {
  return {{slot}, tensors_[slot].use == Use::none ? TensorDesc() : tensors_[slot].desc};
}

TensorView ViewComposer::temporary(const TensorDesc& desc) {
  const TensorView view{{-1, static_cast<std::int64_t>(used_)}, desc};
  used_ += (desc.bytes() + scratch_alignment - 1) / scratch_alignment * scratch_alignment;
  if (used_ > static_cast<std::size_t>(max_tensor_bytes)) {
    fail(ErrorCode::limit_exceeded, "scratch: {} bytes; the limit is 2^62", used_);
  }
  most_used_ = std::max(most_used_, used_);
  return view;
}

template <class Problem>
ViewComposer::Part ViewComposer::plan(const Problem& problem, const Operands& operands) {
  const Planner planner{device_, options_};
  std::shared_ptr<const Routine> routine = std::move(Choice(planner).ask_list(problem).routine);
  refused_ |= !routine;
  if (!routine) return nothing;
  parts_scratch_ = std::max(parts_scratch_, routine->scratch_bytes());
  return [routine, starts = operands.starts, dst = operands.dst](const ViewFrame& frame) {
    std::vector<void*> slots(starts.size());
    std::ranges::transform(starts, slots.begin(), [&](ViewStart at) { return frame.locate(at); });
    if (slots[dst] != nullptr) routine->run({frame.call.queue, slots, frame.parts_scratch});
  };
}

ViewComposer::Part ViewComposer::map(const TensorView& dst, const ViewChain& chain) {
  if (dst.desc.elements() == 0) return nothing;
  Operands operands;
  operands.add(dst, Use::output);
  Chain steps = operands.add(chain);
  return plan(MapProblem(operands.tensors, operands.dst, std::move(steps), chain.size() == 1),
              operands);
}

ViewComposer::Part ViewComposer::product(const TensorView& dst, const TensorView& a,
                                         const TensorView& b, const ViewChain& chain) {
  if (dst.desc.elements() == 0) return nothing;
  Operands operands;
  ContractionProblem problem{.tensors = {},
                             .a = {operands.add(a)},
                             .b = {operands.add(b)},
                             .dst = operands.add(dst, Use::output),
                             .chain = operands.add(chain),
                             .exact = chain.empty(),
                             .math = math_};
  problem.tensors = operands.tensors;
  return plan(problem, operands);
}

ViewComposer::Part ViewComposer::sum(const TensorView& dst, const TensorView& src) {
  if (src.desc.elements() == 0) return map(dst, {{}});
  const Reduction op =
      Traits<Reduction>::complete({.src = src.desc, .dst = dst.desc, .alg = ReductionAlg::sum});
  const Operands operands{Traits<Reduction>::arguments(op), {src.start, dst.start}, 1};
  return plan(Traits<Reduction>::problem(op, operands.tensors), operands);
}

void ViewComposer::add(Part part, int needs) { parts_.emplace_back(std::move(part), needs); }

TensorView ViewComposer::stage(const TensorView& src, const TensorDesc& desc) {
  const TensorView staged = temporary(desc);
  add(copy(staged, src));
  return staged;
}

Answer ViewComposer::answer() {
  if (refused_) return "no allowed implementation accepts one of its parts";
  return routine_of(
      [parts = std::move(parts_), offset = most_used_](const Call& call) {
        const ViewFrame frame{call, call.scratch + offset};
        for (const auto& [part, needs] : parts) {
          if (needs < 0 || call.slots[needs] != nullptr) part(frame);
        }
      },
      most_used_ + parts_scratch_);
}

}  // namespace treadle::detail::composed
