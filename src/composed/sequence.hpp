#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "core/choose.hpp"
#include "core/map_problem.hpp"

namespace treadle::detail::composed {

/// Routines that run one after another, with temporary tensors in scratch.
class Sequence final : public Routine {
 public:
  void run(const Call& call) const override;

 private:
  friend class Composer;

  struct Part {
    std::unique_ptr<const Routine> routine;
    int needs = -1;  ///< The slot of an optional output, without which the part is left out.
  };

  std::vector<std::size_t> temporaries_;  // Offsets in scratch; their slots follow the call's.
  std::vector<Part> parts_;
  std::size_t parts_scratch_ = 0;
};

class Composer {
 public:
  Composer(const Planner& planner, std::span<const Argument> tensors);

  /// The call's tensors and the temporaries so far.
  std::span<const Argument> tensors() const { return tensors_; }

  /// Returns the new tensor's slot.
  int temporary(const TensorDesc& desc);
  /// Copies a tensor into a new temporary, and returns its slot.
  int stage(int slot, const TensorDesc& desc);
  /// Stores `chain` of the tensor `src` in `dst`, if the call has that.
  void finish(int src, int dst, const Chain& chain = {});

  /// Sets an optional output to zero, if the call has it.
  void clear(int slot);

  template <class Problem>
  void add(const Problem& problem, const char* excluded = "") {
    PlanOptions options = options_;
    options.exclude.emplace_back(excluded);
    const Planner planner{device_, options};
    add_routine(std::move(Choice(planner).ask_list(problem).routine));
  }
  /// A part that is planned already; null if it was refused.
  void add_routine(std::unique_ptr<const Routine> routine) {
    sequence_->parts_.push_back({std::move(routine)});
  }

  Answer answer();

 private:
  const Device& device_;
  PlanOptions options_;
  Arguments tensors_;
  std::unique_ptr<Sequence> sequence_ = std::make_unique<Sequence>();
};

}  // namespace treadle::detail::composed
