#include "composed/sequence.hpp"

namespace treadle::detail::composed {

void Sequence::run(const Call& call) const {
  std::vector<void*> slots(call.slots.begin(), call.slots.end());
  for (const std::size_t offset : temporaries_) slots.push_back(call.scratch + offset);
  for (const Part& part : parts_) {
    if (part.needs >= 0 && slots[part.needs] == nullptr) continue;
    part.routine->run({call.queue, slots, call.scratch + parts_scratch_});
  }
}

Composer::Composer(const Planner& planner, std::span<const Argument> tensors)
    : device_(planner.device),
      options_{.exclude = planner.options.exclude},
      tensors_(tensors.begin(), tensors.end()) {}

int Composer::temporary(const TensorDesc& desc) {
  sequence_->temporaries_.push_back(sequence_->reserve(desc.bytes()));
  tensors_.push_back({"temporary", desc, Use::output});
  return static_cast<int>(tensors_.size()) - 1;
}

int Composer::stage(int slot, const TensorDesc& desc) {
  const int copy = temporary(desc);
  finish(slot, copy);
  return copy;
}

void Composer::finish(int src, int dst, const Chain& chain) {
  Chain whole{{{.action = Action::load}, {.slot = src, .type = tensors_[src].desc.dtype()}}};
  whole.insert(whole.end(), chain.begin(), chain.end());
  add(MapProblem(tensors_, dst, std::move(whole), chain.empty()));
  if (tensors_[dst].is_optional()) sequence_->parts_.back().needs = dst;
}

void Composer::clear(int slot) {
  if (!tensors_[slot].is_output()) return;
  add(MapProblem(tensors_, slot, {Step{}}));
  sequence_->parts_.back().needs = slot;
}

Answer Composer::answer() {
  std::size_t most = 0;
  for (const auto& part : sequence_->parts_) {
    if (!part.routine) return "no allowed implementation accepts one of its parts";
    most = std::max(most, part.routine->scratch_bytes());
  }
  sequence_->parts_scratch_ = sequence_->reserve(most);
  return std::move(sequence_);
}

}  // namespace treadle::detail::composed
