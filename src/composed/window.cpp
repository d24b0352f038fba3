#include "composed/window.hpp"

#include <cstdlib>
#include <utility>

#include "composed/sequence.hpp"

namespace treadle::detail::composed {
namespace {

/// Puts dense tensors of one layout in the place of a problem's own, where those differ.
class Plain {
 public:
  /// The layout is as near as can be to `model`'s.
  Plain(const Planner& planner, std::span<const Argument> tensors, const TensorDesc& model)
      : composer_(planner, tensors),
        layout_(!model.blocks().empty() || std::abs(model.strides()[1]) == 1
                    ? Layout::channels_last
                    : Layout::channels_first) {}

  void input(int& slot, DType type) {
    if (desc(slot).elements() > 0 && desc(slot) != wanted(slot, type)) {
      slot = composer_.stage(slot, wanted(slot, type));
    }
  }

  void output(int& slot, Chain chain = {}) {
    const TensorDesc plain = wanted(slot, chain.empty() ? desc(slot).dtype() : DType::f32);
    if (chain.empty() && desc(slot) == plain) return;
    const int own = std::exchange(slot, composer_.temporary(plain));
    outputs_.push_back({slot, own, std::move(chain)});
  }

  template <class Problem>
  Answer answer(Problem core) {
    core.tensors = composer_.tensors();
    // The core would come back here if the caller excluded every kernel.
    composer_.add(core, "composed");
    for (const auto& [from, to, chain] : outputs_) composer_.finish(from, to, chain);
    return composer_.answer();
  }

 private:
  struct Output {
    int from;
    int to;
    Chain chain;
  };

  const TensorDesc& desc(int slot) const { return composer_.tensors()[slot].desc; }
  TensorDesc wanted(int slot, DType type) const { return {desc(slot).dims(), type, layout_}; }

  Composer composer_;
  Layout layout_;
  std::vector<Output> outputs_;
};

Answer do_nothing() {
  return routine_of([](const Call&) {});
}

}  // namespace

Answer plan_window(const Planner& planner, const WindowProblem& problem) {
  const TensorDesc& src = problem.desc(problem.src);
  const TensorDesc& dst = problem.desc(problem.dst);
  if (dst.elements() == 0) return do_nothing();
  Plain plain(planner, problem.tensors, src.elements() >= dst.elements() ? src : dst);
  WindowProblem core = problem;
  plain.input(core.src, src.dtype());
  if (core.fold == window::Fold::select) plain.input(core.indices, core.desc(core.indices).dtype());
  plain.output(core.dst, std::exchange(core.chain, {}));
  if (core.fold == window::Fold::max_and_index) plain.output(core.indices);
  return plain.answer(core);
}

Answer plan_lrn(const Planner& planner, const LrnProblem& problem) {
  const TensorDesc& src = problem.desc(problem.src);
  if (src.elements() == 0) return do_nothing();
  Plain plain(planner, problem.tensors, src);
  LrnProblem core = problem;
  plain.input(core.src, src.dtype());
  if (core.is_backward()) plain.input(core.diff_dst, core.desc(core.diff_dst).dtype());
  plain.output(core.dst, std::exchange(core.chain, {}));
  return plain.answer(core);
}

}  // namespace treadle::detail::composed
