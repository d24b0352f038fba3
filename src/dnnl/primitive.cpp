// The life of descriptors and primitives, and the queries.

#include "primitive.hpp"

#include <algorithm>
#include <initializer_list>

#include "status.hpp"

namespace treadle::onednn {
namespace {

bool has(const dnnl_primitive_desc& pd, int id, Role role) {
  const Argument* argument = pd.find(id);
  return argument != nullptr && argument->role == role;
}

/// The argument that a query such as `dnnl_query_weights_md` means by an index.
int argument_for(const dnnl_primitive_desc& pd, dnnl_query_t what, int index) {
  const auto pick = [index](std::initializer_list<int> ids) {
    return index >= 0 && index < std::ssize(ids) ? ids.begin()[index] : DNNL_ARG_UNDEF;
  };
  const auto first_of = [&](int id, int other) { return pd.find(id) != nullptr ? id : other; };
  const auto only_as = [&](Role role, int id) { return has(pd, id, role) ? id : DNNL_ARG_UNDEF; };
  const bool is_norm = pd.kind == dnnl_batch_normalization || pd.kind == dnnl_layer_normalization ||
                       pd.kind == dnnl_group_normalization;
  switch (what) {
    case dnnl_query_src_md:
      if (pd.kind == dnnl_sum || pd.kind == dnnl_concat) {
        return index >= 0 && index < pd.source_count ? DNNL_ARG_MULTIPLE_SRC + index
                                                     : DNNL_ARG_UNDEF;
      }
      if (!is_norm) return pick({DNNL_ARG_SRC, DNNL_ARG_SRC_1, DNNL_ARG_SRC_2});
      return pick({DNNL_ARG_SRC, only_as(Role::input, DNNL_ARG_MEAN),
                   only_as(Role::input, DNNL_ARG_VARIANCE), DNNL_ARG_SRC_1});
    case dnnl_query_dst_md:
      if (!is_norm) return pick({DNNL_ARG_DST, DNNL_ARG_DST_1, DNNL_ARG_DST_2});
      return pick({DNNL_ARG_DST, only_as(Role::output, DNNL_ARG_MEAN),
                   only_as(Role::output, DNNL_ARG_VARIANCE)});
    case dnnl_query_weights_md:
      if (is_norm) return pick({first_of(DNNL_ARG_SCALE, DNNL_ARG_SHIFT)});
      if (pd.kind != dnnl_rnn) return pick({DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS});
      return pick({DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_BIAS});
    case dnnl_query_diff_weights_md:
      if (is_norm) return pick({first_of(DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT)});
      if (pd.kind != dnnl_rnn) return pick({DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS});
      return pick({DNNL_ARG_DIFF_WEIGHTS_LAYER, DNNL_ARG_DIFF_WEIGHTS_ITER, DNNL_ARG_DIFF_BIAS});
    case dnnl_query_diff_src_md:
      return pick({DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SRC_1, DNNL_ARG_DIFF_SRC_2});
    case dnnl_query_diff_dst_md:
      return pick({DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_DST_1, DNNL_ARG_DIFF_DST_2});
    case dnnl_query_workspace_md: return pick({DNNL_ARG_WORKSPACE});
    case dnnl_query_scratchpad_md: return pick({DNNL_ARG_SCRATCHPAD});
    default: return index;
  }
}

bool asks_for_desc(dnnl_query_t what) {
  return (what >= dnnl_query_src_md && what <= dnnl_query_scratchpad_md) ||
         what == dnnl_query_exec_arg_md;
}

int count(const dnnl_primitive_desc& pd, Role role) {
  return static_cast<int>(std::ranges::count(pd.arguments, role, &Argument::role));
}

/// False if the primitive has no such property. That is no refusal: dnnl.hpp finds out by asking.
bool query(const dnnl_primitive_desc& pd, dnnl_query_t what, int index, void* result) {
  const auto answer = [result]<class T>(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      *static_cast<T*>(result) = value;
    } else {
      *static_cast<const void**>(result) = value.data();
    }
    return true;
  };
  if (asks_for_desc(what)) return answer(pd.desc(argument_for(pd, what, index)));
  switch (what) {
    case dnnl_query_engine:
    case dnnl_query_scratchpad_engine: return answer(pd.engine.get());
    case dnnl_query_reorder_src_engine: return pd.src_engine && answer(pd.src_engine.get());
    case dnnl_query_reorder_dst_engine: return pd.dst_engine && answer(pd.dst_engine.get());
    case dnnl_query_primitive_kind: return answer(pd.kind);
    case dnnl_query_num_of_inputs_s32:
      return answer(count(pd, Role::input) + count(pd, Role::unread));
    case dnnl_query_num_of_outputs_s32: return answer(count(pd, Role::output));
    case dnnl_query_impl_info_str: return answer(pd.routine->implementation);
    case dnnl_query_memory_consumption_s64:
      return answer(
          static_cast<dnnl_dim_t>(pd.find(DNNL_ARG_SCRATCHPAD) ? 0 : pd.routine->scratch_bytes));
    case dnnl_query_cache_blob_id_size_s64: return answer(dnnl_dim_t{0});
    case dnnl_query_cache_blob_id: return answer(static_cast<const std::uint8_t*>(nullptr));
    default:
      const auto fact = pd.facts.find(what);
      return fact != pd.facts.end() && std::visit(answer, fact->second);
  }
}

}  // namespace
}  // namespace treadle::onednn

using namespace treadle::onednn;

void dnnl_primitive_desc::use(std::shared_ptr<const Routine> chosen) {
  routine = std::move(chosen);
  const auto place = std::ranges::lower_bound(arguments, DNNL_ARG_SCRATCHPAD, {}, &Argument::id);
  if (place == arguments.end() || place->id != DNNL_ARG_SCRATCHPAD) return;
  // With run-time dimensions its size is not known, and the stream's scratch serves.
  const auto bytes = static_cast<dnnl_dim_t>(resizer ? 0 : routine->scratch_bytes);
  place->desc = bytes > 0 ? desc_of({{bytes}, treadle::DType::u8}) : no_desc;
  place->reach = bytes;
}

extern "C" {

dnnl_status_t dnnl_primitive_desc_query(const_dnnl_primitive_desc_t pd, dnnl_query_t what,
                                        int index, void* result) {
  bool answered = false;
  const dnnl_status_t status = guarded([&] {
    require(result != nullptr, "result is null");
    answered = query(at(pd, "primitive_desc"), what, index, result);
  });
  return status != dnnl_success || answered ? status : dnnl_unimplemented;
}

const_dnnl_memory_desc_t dnnl_primitive_desc_query_md(const_dnnl_primitive_desc_t pd,
                                                      dnnl_query_t what, int index) {
  return pd != nullptr && asks_for_desc(what) ? pd->desc(argument_for(*pd, what, index)) : nullptr;
}

int dnnl_primitive_desc_query_s32(const_dnnl_primitive_desc_t pd, dnnl_query_t what, int index) {
  int result = 0;
  if (what == dnnl_query_num_of_inputs_s32 || what == dnnl_query_num_of_outputs_s32) {
    dnnl_primitive_desc_query(pd, what, index, &result);
  }
  return result;
}

dnnl_status_t dnnl_primitive_desc_next_impl(dnnl_primitive_desc_t pd) {
  bool moved = false;
  const dnnl_status_t status = guarded([&] {
    auto next = at(pd, "primitive_desc").routine->next();
    if (next == nullptr) return;
    // Clones and primitives share the old resizer, and keep their implementation.
    if (const auto old = pd->resizer) {
      pd->resizer = std::make_shared<Resizer>();
      pd->resizer->build = old->build;
      pd->resizer->skipped_implementations = old->skipped_implementations + 1;
    }
    pd->use(std::move(next));
    moved = true;
  });
  return status != dnnl_success || moved ? status : dnnl_last_impl_reached;
}

dnnl_status_t dnnl_primitive_desc_clone(dnnl_primitive_desc_t* result,
                                        const_dnnl_primitive_desc_t pd) {
  return guarded([&] { hand_over(result, at(pd, "primitive_desc")); });
}

dnnl_status_t dnnl_primitive_desc_get_attr(const_dnnl_primitive_desc_t pd,
                                           const_dnnl_primitive_attr_t* attr) {
  return guarded([&] { at(attr, "attr") = &at(pd, "primitive_desc").attr; });
}

dnnl_status_t dnnl_primitive_desc_destroy(dnnl_primitive_desc_t pd) {
  delete pd;
  return dnnl_success;
}

dnnl_status_t dnnl_primitive_create(dnnl_primitive_t* result, const_dnnl_primitive_desc_t pd) {
  return guarded([&] { hand_over(result, {at(pd, "primitive_desc")}); });
}

dnnl_status_t dnnl_primitive_get_primitive_desc(const_dnnl_primitive_t primitive,
                                                const_dnnl_primitive_desc_t* pd) {
  return guarded([&] { at(pd, "primitive_desc") = &at(primitive, "primitive").desc; });
}

dnnl_status_t dnnl_primitive_destroy(dnnl_primitive_t primitive) {
  const std::unique_ptr<dnnl_primitive> owned(primitive);
  return guarded([&] {
    // Running work may still read the constants.
    if (primitive != nullptr && count(primitive->desc, Role::constant) > 0) {
      primitive->desc.engine->wait_for_streams();
    }
  });
}

}  // extern "C"
