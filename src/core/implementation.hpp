#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <typeindex>
#include <utility>
#include <vector>

#include "core/program.hpp"
#include "treadle/plan.hpp"

namespace treadle::detail {

class Device;
class Queue;

inline constexpr std::size_t scratch_alignment = 256;

struct Call {
  Queue& queue;
  Slots slots;
  std::byte* scratch;  ///< Aligned, and full of garbage.

  template <class T>
  T* get(int slot) const {
    return static_cast<T*>(slots[slot]);
  }
  /// The element at the access's offset.
  std::byte* locate(const Access& access) const {
    return get<std::byte>(access.slot) + access.offset * size_of(access.type);
  }
  template <class T>
  T* scratch_at(std::size_t offset) const {
    return reinterpret_cast<T*>(scratch + offset);
  }
};

/// An implementation's plan for one problem. It must not refer to the problem.
class Routine {
 public:
  virtual ~Routine() = default;
  virtual void run(const Call& call) const = 0;
  std::size_t scratch_bytes() const { return scratch_bytes_; }

 protected:
  /// Sets aside aligned scratch, and returns its offset.
  std::size_t reserve(std::size_t bytes) {
    const std::size_t offset = scratch_bytes_;
    scratch_bytes_ += (bytes + scratch_alignment - 1) / scratch_alignment * scratch_alignment;
    return offset;
  }

 private:
  std::size_t scratch_bytes_ = 0;
};

/// A routine that calls a function object.
template <class Run>
std::unique_ptr<Routine> routine_of(Run run, std::size_t scratch_bytes = 0) {
  class Adapter final : public Routine {
   public:
    Adapter(Run run, std::size_t bytes) : run_(std::move(run)) { reserve(bytes); }
    void run(const Call& call) const override { run_(call); }

   private:
    Run run_;
  };
  return std::make_unique<Adapter>(std::move(run), scratch_bytes);
}

/// A routine, or the reason for a refusal.
struct Answer {
  template <class R>
  Answer(std::unique_ptr<R> routine) : routine(std::move(routine)) {}
  Answer(const char* reason) : reason(reason) {}

  std::unique_ptr<const Routine> routine;
  const char* reason = "";
};

struct Planner {
  const Device& device;
  const PlanOptions& options;
};

template <class Problem>
struct Entry {
  const char* name;  ///< Without the engine's prefix.
  Answer (*plan)(const Planner& planner, const Problem& problem);
};

template <class Problem>
using List = std::span<const Entry<Problem>>;

/// An engine's implementations of each kind of problem, best first.
class Lists {
 public:
  template <class Problem, std::size_t N>
  void add(const Entry<Problem> (&entries)[N]) {
    lists_.push_back({typeid(Problem), entries, N});
  }

  template <class Problem>
  List<Problem> of() const {
    for (const auto& [kind, entries, count] : lists_) {
      if (kind == typeid(Problem)) return {static_cast<const Entry<Problem>*>(entries), count};
    }
    return {};
  }

 private:
  struct Any {
    std::type_index kind;
    const void* entries;
    std::size_t count;
  };
  std::vector<Any> lists_;
};

}  // namespace treadle::detail
