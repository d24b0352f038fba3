#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "treadle/engine.hpp"
#include "treadle/export.hpp"

namespace treadle {

/// Narrows the engine's list. A name is whole ("cuda:cluster") or lacks its engine ("cluster").
struct PlanOptions {
  /// If not empty, only these may run.
  std::vector<std::string> only{};
  /// These may not run, not even as a part of a composed plan.
  std::vector<std::string> exclude{};
};

/// The caller's own scratch: the engine's memory, with any content and alignment.
struct Scratch {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// An implementation's answer to a request.
struct Verdict {
  std::string implementation;
  bool accepts = false;
  std::string reason;  ///< Why not.
};

namespace detail {

struct PlanState;

/// The library's entry points for one operation.
template <class Op>
struct TREADLE_API Primitive {
  static std::shared_ptr<const PlanState> plan(const Engine& engine, const Op& op,
                                               const PlanOptions& options);
  static std::vector<Verdict> explain(const Engine& engine, const Op& op,
                                      const PlanOptions& options);
  static const Op& op(const PlanState& state);
  /// `events` is null, or the SYCL engine's `SyclEvents`.
  static void run(const PlanState& state, const Stream& stream, const typename Op::Args& args,
                  Scratch scratch, void* events);
};

}  // namespace detail

/// What plans of all operations have in common.
class TREADLE_API PlanBase {
 public:
  const Engine& engine() const;
  /// The list entry that accepted the request: "cuda:cluster".
  const std::string& implementation() const;
  std::size_t scratch_bytes() const;

  explicit PlanBase(std::shared_ptr<const detail::PlanState> state) : state_(std::move(state)) {}
  const detail::PlanState& state() const { return *state_; }

 private:
  std::shared_ptr<const detail::PlanState> state_;
};

/// An operation, ready to run. It is immutable and owns no device memory: it may run on many
/// threads and streams at once, and be destroyed while its work is in flight.
template <class Op>
class Plan : public PlanBase {
 public:
  using PlanBase::PlanBase;

  /// The operation, with the descriptors that were inferred filled in.
  const Op& op() const { return detail::Primitive<Op>::op(state()); }

  /// Checks the arguments and starts the work. Without `scratch`, the stream's is used.
  void operator()(const Stream& stream, const typename Op::Args& args, Scratch scratch = {}) const {
    detail::Primitive<Op>::run(state(), stream, args, scratch, nullptr);
  }
};

/// Validates `op` and takes the first implementation in the engine's list that accepts it.
template <class Op>
Plan<Op> plan(const Engine& engine, const Op& op, const PlanOptions& options = {}) {
  return Plan<Op>(detail::Primitive<Op>::plan(engine, op, options));
}

/// The answer of every implementation in the engine's list, in order.
template <class Op>
std::vector<Verdict> explain(const Engine& engine, const Op& op, const PlanOptions& options = {}) {
  return detail::Primitive<Op>::explain(engine, op, options);
}

}  // namespace treadle
