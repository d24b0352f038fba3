#pragma once

// Builds a primitive descriptor. A primitive's function takes from the request each tensor and
// attribute that it carries over, and `finish` refuses the attributes that nothing took.

#include <initializer_list>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "call.hpp"
#include "primitive.hpp"
#include "status.hpp"
#include "treadle/math_mode.hpp"

namespace treadle::onednn {

using Desc = const_dnnl_memory_desc_t;

/// The types that an operation's tensors may have.
enum class Types : std::uint8_t { floating, usual, with_fp8, all };

/// The id of the constant that holds an attribute's scales for the weights of a recurrent network.
inline constexpr int rnn_weights_scales = -1;

template <class Op>
class PlannedRoutine final : public Routine {
 public:
  using Fill = typename Op::Args (*)(const Call&);

  PlannedRoutine(const Plan<Op>& planned, Fill fill)
      : Routine(planned.implementation(), planned.scratch_bytes()), plan_(planned), fill_(fill) {}

  const Op& op() const { return plan_.op(); }

  void run(const Call& call) const override { plan_(call.stream(), fill_(call), call.scratch()); }

  std::shared_ptr<const Routine> next() const override {
    const PlanOptions options = after_own(explain(plan_.engine(), op()));
    if (options.only.empty()) return nullptr;
    return std::make_shared<PlannedRoutine>(plan(plan_.engine(), op(), options), fill_);
  }

 private:
  Plan<Op> plan_;
  Fill fill_;
};

class Request {
 public:
  Request(dnnl_primitive_kind_t kind, dnnl_engine_t engine, const_dnnl_primitive_attr_t attr);
  /// Repeats a request with run-time dimensions. The arguments of `original` have a call's sizes.
  explicit Request(const dnnl_primitive_desc& original);

  dnnl_primitive_desc& pd() { return pd_; }
  const dnnl_primitive_attr& attr() const { return pd_.attr; }
  const Engine& engine() const { return pd_.engine->engine; }

  // What the queries answer.
  void fact(dnnl_query_t what, const Fact& value) { pd_.facts[what] = value; }
  void forward(dnnl_prop_kind_t prop_kind);
  /// Also allows only floating types.
  void backward(dnnl_prop_kind_t prop_kind = dnnl_backward_data);
  /// A value for each spatial axis of `image`, or zeros for null.
  Dims spatial(dnnl_query_t what, const dnnl_dim_t* values, const TensorDesc& image);

  // Tensors. One whose layout is `any` becomes like `model`; row-major if that is not given; and
  // the plan's choice, to be passed to `settle`, if that is `any` too.
  void allow(Types types) { types_ = types; }
  TensorDesc tensor(int id, Role role, Desc desc, const TensorDesc& model = {});
  TensorDesc input(int id, Desc desc, const TensorDesc& model = {}) {
    return tensor(id, Role::input, desc, model);
  }
  TensorDesc output(int id, Desc desc, const TensorDesc& model = {}) {
    return tensor(id, Role::output, desc, model);
  }
  TensorDesc optional(int id, Role role, Desc desc, const TensorDesc& model = {}) {
    return is_given(desc) ? tensor(id, role, desc, model) : TensorDesc();
  }
  /// Of a sum or a concat.
  std::vector<TensorDesc> sources(int count, const Desc* descs);
  /// An argument that the caller didn't describe.
  void inferred(int id, Role role, const TensorDesc& tensor) { add(id, role, desc_of(tensor)); }
  void settle(int id, const TensorDesc& chosen);
  /// Has a call copy an input first, if it overlaps one of these outputs. No copy is needed of one
  /// that is the very memory of the output `in_place`.
  void allow_overlap(int input, std::initializer_list<int> outputs, int in_place = DNNL_ARG_UNDEF);

  // Attributes.
  PostOps post_ops(const TensorDesc& dst);
  Quantization quantization(int id, const TensorDesc& tensor);
  /// For a tensor that takes one scale at most.
  Quantization single_scale(int id, const TensorDesc& tensor);
  MathMode math() const;
  /// Takes both attributes of 8-bit recurrent networks.
  void take_rnn_scales() { took_rnn_scales_ = true; }
  /// Adds the constant `rnn_weights_scales`, with each value or its reciprocal.
  Quantization rnn_weights_quantization(const TensorDesc& weights, bool reciprocal);

  /// Lets tensors have run-time dimensions, which `build` will be called with. Until then, such an
  /// axis has the size that one of `tensors`, by id, or a post-op's operand fixes for it.
  void allow_runtime_dims(decltype(Resizer::build) build,
                          std::initializer_list<std::pair<int, Desc>> tensors);

  /// Returns the operation with what was inferred.
  template <class Op>
  const Op& plan(const Op& op, typename PlannedRoutine<Op>::Fill fill) {
    check_attributes();
    const auto routine = std::make_shared<PlannedRoutine<Op>>(treadle::plan(engine(), op), fill);
    pd_.routine = routine;
    return routine->op();
  }
  void use(std::shared_ptr<const Routine> routine) {
    check_attributes();
    pd_.routine = std::move(routine);
  }

  dnnl_primitive_desc finish();

 private:
  Argument& add(int id, Role role, const dnnl_memory_desc& desc);
  void note_fixed_sizes(int id, Desc desc);
  TensorDesc stand_in(int id, const dnnl_memory_desc& desc) const;
  std::optional<AxisMask> values(int id, const TensorDesc& tensor, DType wanted);
  void check_attributes() const;

  dnnl_primitive_desc pd_;
  const dnnl_primitive_desc* original_ = nullptr;
  decltype(Resizer::build) build_ = nullptr;
  std::map<int, dnnl_dim_t> fixed_sizes_;  ///< By `shared_axis`.
  Types types_ = Types::usual;
  std::set<int> taken_values_;
  bool took_post_ops_ = false;
  bool took_rnn_scales_ = false;
};

/// A model for `any`: channels last, for tensors of this one's rank.
TensorDesc channels_last(Desc desc);
/// A model for `any`: the plan chooses.
TensorDesc plans_choice();
/// A model for `any`: the first of these that has a layout.
TensorDesc first_layout(std::initializer_list<Desc> descs);
/// The descriptor of a forward pass's argument; null if there is no hint.
inline Desc hinted(const_dnnl_primitive_desc_t hint, int id) {
  return hint != nullptr ? hint->desc(id) : nullptr;
}
/// The workspace of a forward pass, without which the backward pass can't know its layout.
Desc hinted_workspace(const_dnnl_primitive_desc_t hint, dnnl_primitive_kind_t kind);

/// The body of every function that makes a descriptor.
template <class Build>
dnnl_status_t create(dnnl_primitive_desc_t* result, dnnl_primitive_kind_t kind,
                     dnnl_engine_t engine, const_dnnl_primitive_attr_t attr, const Build& build,
                     const char* function = __builtin_FUNCTION()) noexcept {
  return guarded(
      [&] {
        Request request(kind, engine, attr);
        build(request);
        hand_over(result, request.finish());
      },
      function);
}

}  // namespace treadle::onednn
