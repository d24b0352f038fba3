#pragma once

// Composing with parts of tensors, where `Composer` has only whole ones.

#include <functional>
#include <memory>
#include <vector>

#include "core/choose.hpp"
#include "treadle/math_mode.hpp"

namespace treadle::detail::composed {

/// Where something starts: so many bytes into a slot's tensor or, without a slot, into scratch.
struct ViewStart {
  int slot = -1;
  std::int64_t offset = 0;
};

/// Some elements of an argument or of a temporary tensor. Cuts must not go through blocks.
struct TensorView {
  ViewStart start{};
  TensorDesc desc{};

  bool given() const { return desc.given(); }
  std::int64_t size(int axis) const { return desc.dims()[axis]; }
  std::int64_t stride(int axis) const { return desc.strides()[axis]; }

  TensorView narrowed(int axis, std::int64_t first, std::int64_t count) const;
  /// One position of an axis, without that axis.
  TensorView at(std::int64_t index, int axis = 0) const;
  /// With the last two axes swapped.
  TensorView transposed() const;
  /// Whether `axis` and the next can be taken as one.
  bool can_merge(int axis) const;
  TensorView merged(int axis) const;
  /// The same start, with other axes.
  TensorView strided(const Dims& dims, const Dims& strides) const;
  TensorView reshaped(const Dims& dims) const { return {start, {dims, desc.dtype()}}; }
};

/// A step of a chain, with its operand if it has one.
struct ViewStep {
  Formula formula;
  TensorView operand{};
};
using ViewChain = std::vector<ViewStep>;

/// A call under way.
struct ViewFrame {
  const Call& call;
  std::byte* parts_scratch;

  /// Null in an argument that the call lacks.
  std::byte* locate(ViewStart start) const;
};

class ViewComposer {
 public:
  using Part = std::function<void(const ViewFrame&)>;

  ViewComposer(const Planner& planner, const Arguments& tensors, MathMode math);

  const Device& device() const { return device_; }
  /// Not given, if the plan has no such argument.
  TensorView argument(int slot) const;
  TensorView temporary(const TensorDesc& desc);
  TensorView temporary(const Dims& dims, DType type = DType::f32) {
    return temporary(TensorDesc(dims, type));
  }
  /// Temporaries that are made after a `mark` give up their place at its `release`.
  std::size_t mark() const { return used_; }
  void release(std::size_t mark) { used_ = mark; }

  // Each of these parts does nothing in a call that lacks its dst.
  Part map(const TensorView& dst, const ViewChain& chain);
  Part copy(const TensorView& dst, const TensorView& src) {
    return map(dst, {{{.action = Action::load}, src}});
  }
  /// A matmul, and then `chain`.
  Part product(const TensorView& dst, const TensorView& a, const TensorView& b,
               const ViewChain& chain = {});
  /// Sums along the axes at which dst has the size 1.
  Part sum(const TensorView& dst, const TensorView& src);

  /// The part runs only in calls that have the slot `needs`, if that is one.
  void add(Part part, int needs = -1);
  /// Adds a copy into a new temporary.
  TensorView stage(const TensorView& src, const TensorDesc& desc);

  Answer answer();

 private:
  struct Operands;

  template <class Problem>
  Part plan(const Problem& problem, const Operands& operands);

  const Device& device_;
  PlanOptions options_;
  const Arguments& tensors_;
  MathMode math_;
  std::vector<std::pair<Part, int>> parts_;
  std::size_t used_ = 0;
  std::size_t most_used_ = 0;
  std::size_t parts_scratch_ = 0;
  bool refused_ = false;
};

}  // namespace treadle::detail::composed
