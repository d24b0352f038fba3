#pragma once

// A primitive descriptor holds a finished plan, and a primitive is a copy of its descriptor.

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "attributes.hpp"
#include "engine.hpp"
#include "memory_desc.hpp"
#include "recent.hpp"
#include "treadle/ops/reorder.hpp"
#include "treadle/plan.hpp"

namespace treadle::onednn {

class Call;
class Request;

enum class Role : std::uint8_t {
  input,
  output,
  unread,    ///< An input that oneDNN asks for and Treadle doesn't need.
  value,     ///< Scales or zero points, which may be in any engine's memory or a host scalar.
  constant,  ///< Comes with the descriptor, not with the call.
  scratchpad,
};

struct Argument {
  int id = 0;  ///< DNNL_ARG_...
  Role role = Role::input;
  dnnl_memory_desc desc{};
  const dnnl_engine* engine = nullptr;  ///< Where the plan expects it.
  // Of `desc`, worked out once.
  std::size_t offset_bytes = 0;
  std::size_t reach = 0;
  bool is_sized_at_run_time = false;
  /// Outputs that oneDNN lets overlap this input in ways that Treadle refuses.
  std::vector<int> may_overlap{};
  /// The one of them that Treadle lets be this very memory.
  int in_place = DNNL_ARG_UNDEF;
  /// Turns values in groups, or of another type, into one f32 or s32 for each position.
  std::shared_ptr<const Plan<Reorder>> widen{};
  std::shared_ptr<const Buffer> constant{};
};

/// A plan, with the way to fill its arguments from a call.
struct Routine {
  Routine(std::string name, std::size_t bytes)
      : implementation(std::move(name)), scratch_bytes(bytes) {}
  virtual ~Routine() = default;

  virtual void run(const Call& call) const = 0;
  /// The next implementation in the engine's list that accepts the operation, or null.
  virtual std::shared_ptr<const Routine> next() const = 0;

  /// Options that name the first implementation after this one that accepts, if there is one.
  PlanOptions after_own(const std::vector<Verdict>& verdicts) const;

  std::string implementation;
  std::size_t scratch_bytes;
};

/// The answer to a query. A scalar is copied out, and an array is pointed to.
using Fact = std::variant<int, dnnl_dim_t, float, std::array<dnnl_dim_t, DNNL_MAX_NDIMS>,
                          std::array<float, DNNL_MAX_NDIMS>>;

/// What a descriptor with run-time dimensions needs to plan for each call's sizes.
struct Resizer {
  /// Makes the request again, from the first descriptor's arguments.
  void (*build)(Request& request, const dnnl_primitive_desc& original) = nullptr;
  int skipped_implementations = 0;
  std::mutex mutex{};
  Recent<std::shared_ptr<const dnnl_primitive_desc>> sized{};
};

}  // namespace treadle::onednn

struct dnnl_primitive_desc {
  dnnl_primitive_kind_t kind = dnnl_undefined_primitive;
  std::shared_ptr<dnnl_engine> engine{};
  std::shared_ptr<dnnl_engine> src_engine{};  ///< Of a reorder.
  std::shared_ptr<dnnl_engine> dst_engine{};  ///< The same.
  dnnl_primitive_attr attr{};
  std::vector<treadle::onednn::Argument> arguments{};  ///< By rising id.
  std::vector<int> post_op_operands{};                 ///< Their ids, in the chain's order.
  int source_count = 0;                                ///< Of a sum or a concat.
  std::map<dnnl_query_t, treadle::onednn::Fact> facts{};
  std::shared_ptr<const treadle::onednn::Routine> routine{};
  /// Copies dst to the workspace after the routine, for a gradient that Treadle takes from dst.
  std::optional<treadle::Plan<treadle::Reorder>> save_dst{};
  std::shared_ptr<treadle::onednn::Resizer> resizer{};

  /// Null if there is no such argument.
  const treadle::onednn::Argument* find(int id) const {
    const auto found = std::ranges::lower_bound(arguments, id, {}, &treadle::onednn::Argument::id);
    return found != arguments.end() && found->id == id ? &*found : nullptr;
  }

  /// The empty descriptor if there is no such argument.
  const dnnl_memory_desc* desc(int id) const {
    const treadle::onednn::Argument* argument = find(id);
    return argument != nullptr ? &argument->desc : &treadle::onednn::no_desc;
  }

  /// Takes the routine, and asks for its scratch if that is the caller's to give.
  void use(std::shared_ptr<const treadle::onednn::Routine> chosen);
};

struct dnnl_primitive {
  dnnl_primitive_desc desc;
};
