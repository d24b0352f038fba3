#include "request.hpp"

#include <oneapi/dnnl/dnnl_debug.h>

#include <algorithm>
#include <string>

namespace treadle::onednn {
namespace {

bool is_among(DType type, Types types) {
  switch (type) {
    case DType::f64: return types == Types::all;
    case DType::e4m3:
    case DType::e5m2: return types >= Types::with_fp8;
    default: return types != Types::floating || !is_integer(type);
  }
}

TensorDesc like(const TensorDesc& model, const Dims& dims, DType type) {
  if (model.is_any()) return TensorDesc::any(dims, type);
  // Blocks on an axis that broadcasts or was reduced would be all padding.
  const auto shrinks = [&](const Block& block) {
    return dims[block.axis] < model.dims()[block.axis];
  };
  const bool fits = model.rank() == dims.size() && std::ranges::none_of(model.blocks(), shrinks);
  return fits ? model.dense(dims, type) : TensorDesc(dims, type);
}

/// The same number for the axes of a matmul's or a reorder's tensors that must agree: 0 for the
/// terms of a product, and else the place from the end.
int shared_axis(dnnl_primitive_kind_t kind, int id, int axis, int rank) {
  const int from_end = rank - axis;
  const bool has_terms =
      (id == DNNL_ARG_SRC && from_end == 1) || (id == DNNL_ARG_WEIGHTS && from_end == 2);
  return kind == dnnl_matmul && has_terms ? 0 : from_end;
}

std::string argument_text(int id) { return "the argument " + std::to_string(id); }

}  // namespace

PlanOptions Routine::after_own(const std::vector<Verdict>& verdicts) const {
  auto verdict = std::ranges::find(verdicts, implementation, &Verdict::implementation);
  if (verdict == verdicts.end()) return {};
  verdict = std::ranges::find(verdict + 1, verdicts.end(), true, &Verdict::accepts);
  if (verdict == verdicts.end()) return {};
  return {.only = {verdict->implementation}};
}

Request::Request(dnnl_primitive_kind_t kind, dnnl_engine_t engine, const_dnnl_primitive_attr_t attr)
    : pd_{.kind = kind, .engine = retain(engine)} {
  if (attr != nullptr) pd_.attr = *attr;
}

Request::Request(const dnnl_primitive_desc& original)
    : pd_{original.kind, original.engine, original.src_engine, original.dst_engine, original.attr},
      original_(&original) {
  pd_.attr.scratchpad = dnnl_scratchpad_mode_library;
}

void Request::forward(dnnl_prop_kind_t prop_kind) {
  require(prop_kind == dnnl_forward_training || prop_kind == dnnl_forward_inference,
          "prop_kind must be a forward one");
  fact(dnnl_query_prop_kind, prop_kind);
}

void Request::backward(dnnl_prop_kind_t prop_kind) {
  fact(dnnl_query_prop_kind, prop_kind);
  allow(Types::floating);
}

Dims Request::spatial(dnnl_query_t what, const dnnl_dim_t* values, const TensorDesc& image) {
  std::array<dnnl_dim_t, DNNL_MAX_NDIMS> all{};
  const int count = std::max(image.rank() - 2, 0);
  if (values != nullptr) std::copy_n(values, count, all.begin());
  fact(what, all);
  return std::span<const dnnl_dim_t>(all.data(), count);
}

Argument& Request::add(int id, Role role, const dnnl_memory_desc& desc) {
  // Of a reorder's arguments, only the source is on the source's engine.
  const auto& engine = !pd_.dst_engine      ? pd_.engine
                       : id == DNNL_ARG_SRC ? pd_.src_engine
                                            : pd_.dst_engine;
  return pd_.arguments.emplace_back(Argument{id, role, desc, engine.get()});
}

TensorDesc Request::tensor(int id, Role role, Desc desc, const TensorDesc& model) {
  if (original_ != nullptr) desc = original_->desc(id);
  if (!is_given(desc)) invalid(argument_text(id) + " has no descriptor");
  const DType type = dtype_of(desc->type);
  if (!is_among(type, types_)) {
    unimplemented(argument_text(id) + " is of type " + dnnl_dt2str(desc->type) +
                  ", which this primitive doesn't take");
  }
  if (desc->kind == dnnl_format_kind_any) {
    const TensorDesc chosen = like(model, desc->shape(), type);
    add(id, role, chosen.is_any() ? *desc : desc_of(chosen));
    return chosen;
  }
  if (desc->kind != dnnl_blocked) unimplemented("only scales and zero points may be host scalars");
  Argument& argument = add(id, role, *desc);
  if (!desc->has_runtime_values()) return tensor_of(*desc);
  if (build_ == nullptr) unimplemented("only matmul and reorder take run-time dimensions");
  argument.is_sized_at_run_time = true;
  return stand_in(id, *desc);
}

void Request::allow_runtime_dims(decltype(Resizer::build) build,
                                 std::initializer_list<std::pair<int, Desc>> tensors) {
  build_ = build;
  for (const auto& [id, desc] : tensors) note_fixed_sizes(id, desc);
  for (const PostOpEntry& entry : attr().post_ops.entries) {
    const auto* binary = std::get_if<BinaryEntry>(&entry);
    if (binary != nullptr) note_fixed_sizes(DNNL_ARG_SRC_1, &binary->operand);
  }
}

void Request::note_fixed_sizes(int id, Desc desc) {
  if (!is_given(desc)) return;
  for (int axis = 0; axis < desc->rank; ++axis) {
    const bool is_batch = pd_.kind == dnnl_matmul && axis < desc->rank - 2;
    const bool may_broadcast =
        id == DNNL_ARG_BIAS || id == DNNL_ARG_SRC_1 || (is_batch && id != DNNL_ARG_DST);
    const dnnl_dim_t size = desc->dims[axis];
    if (size == DNNL_RUNTIME_DIM_VAL || (size == 1 && may_broadcast)) continue;
    fixed_sizes_.emplace(shared_axis(pd_.kind, id, axis, desc->rank), size);
  }
}

// Stands for a tensor with run-time values, so that the rest of a request can be checked.
TensorDesc Request::stand_in(int id, const dnnl_memory_desc& desc) const {
  Dims dims = desc.shape();
  for (int axis = 0; axis < desc.rank; ++axis) {
    if (dims[axis] != DNNL_RUNTIME_DIM_VAL) continue;
    const auto fixed = fixed_sizes_.find(shared_axis(pd_.kind, id, axis, desc.rank));
    dims[axis] = fixed != fixed_sizes_.end() ? fixed->second : 2;
  }
  return {dims, dtype_of(desc.type)};
}

std::vector<TensorDesc> Request::sources(int count, const Desc* descs) {
  require(count > 0 && descs != nullptr, "there must be a source");
  if (count > max_inputs) unimplemented("the limit is 4096 sources");
  pd_.source_count = count;
  std::vector<TensorDesc> tensors;
  tensors.reserve(count);
  for (int i = 0; i < count; ++i) tensors.push_back(input(DNNL_ARG_MULTIPLE_SRC + i, descs[i]));
  return tensors;
}

void Request::settle(int id, const TensorDesc& chosen) {
  const auto argument = std::ranges::find(pd_.arguments, id, &Argument::id);
  if (argument->desc.kind == dnnl_format_kind_any) argument->desc = desc_of(chosen);
}

void Request::allow_overlap(int input, std::initializer_list<int> outputs, int in_place) {
  const auto argument = std::ranges::find(pd_.arguments, input, &Argument::id);
  if (argument == pd_.arguments.end()) return;
  argument->may_overlap = outputs;
  argument->in_place = in_place;
}

dnnl_primitive_desc Request::finish() {
  if (attr().scratchpad == dnnl_scratchpad_mode_user) {
    add(DNNL_ARG_SCRATCHPAD, Role::scratchpad, no_desc);
  }
  std::ranges::sort(pd_.arguments, {}, &Argument::id);
  for (Argument& argument : pd_.arguments) {
    argument.offset_bytes = argument.desc.offset_bytes();
    argument.reach = argument.desc.reach();
    if (argument.is_sized_at_run_time && !pd_.resizer) {
      pd_.resizer = std::make_shared<Resizer>();
      pd_.resizer->build = build_;
    }
  }
  pd_.use(pd_.routine);
  return std::move(pd_);
}

TensorDesc channels_last(Desc desc) {
  const std::vector<std::int64_t> dims(at(desc, "a descriptor").rank, 2);
  return {dims, DType::u8, Layout::channels_last};
}

TensorDesc plans_choice() { return TensorDesc::any({1}, DType::u8); }

TensorDesc first_layout(std::initializer_list<Desc> descs) {
  for (const Desc desc : descs) {
    if (desc != nullptr && desc->kind == dnnl_blocked && !desc->has_runtime_values()) {
      return tensor_of(*desc);
    }
  }
  return {};
}

Desc hinted_workspace(const_dnnl_primitive_desc_t hint, dnnl_primitive_kind_t kind) {
  const Desc workspace = hinted(hint, DNNL_ARG_WORKSPACE);
  if (!is_given(workspace) || hint->kind != kind) {
    unimplemented("hint_fwd_pd must be of the forward pass that writes the workspace");
  }
  return workspace;
}

}  // namespace treadle::onednn
