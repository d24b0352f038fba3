#include "call.hpp"

#include <algorithm>
#include <string>

#include "memory.hpp"
#include "request.hpp"
#include "status.hpp"

namespace treadle::onednn {
namespace {

[[noreturn]] void refuse_argument(const Argument& argument, const char* reason) {
  invalid("the argument " + std::to_string(argument.id) + " " + reason);
}

/// The descriptor of a call's memory, for an argument whose own has run-time values.
const dnnl_memory_desc& actual_desc(const Argument& argument,
                                    std::span<const dnnl_exec_arg_t> given) {
  const auto found = std::ranges::find(given, argument.id, &dnnl_exec_arg_t::arg);
  if (found == given.end() || found->memory == nullptr) refuse_argument(argument, "is missing");
  return found->memory->desc;
}

bool agrees(const dnnl_memory_desc& actual, const dnnl_memory_desc& announced) {
  const auto fits = [](dnnl_dim_t size, dnnl_dim_t wanted) {
    return size == wanted || wanted == DNNL_RUNTIME_DIM_VAL;
  };
  return actual.kind == dnnl_blocked && actual.type == announced.type &&
         std::ranges::equal(actual.shape(), announced.shape(), fits);
}

/// Plans for the sizes of one call.
std::shared_ptr<const dnnl_primitive_desc> plan_sizes(const dnnl_primitive_desc& pd,
                                                      std::span<const dnnl_exec_arg_t> given) {
  dnnl_primitive_desc original = pd;
  for (Argument& argument : original.arguments) {
    if (!argument.is_sized_at_run_time) continue;
    const dnnl_memory_desc& actual = actual_desc(argument, given);
    if (!agrees(actual, argument.desc)) {
      refuse_argument(argument, "has another type or shape than its descriptor announced");
    }
    argument.desc = actual;
  }
  Request request(original);
  pd.resizer->build(request, original);
  auto sized = std::make_shared<dnnl_primitive_desc>(request.finish());
  for (int i = 0; i < pd.resizer->skipped_implementations; ++i) {
    if (auto next = sized->routine->next()) sized->use(std::move(next));
  }
  return sized;
}

std::shared_ptr<const dnnl_primitive_desc> with_sizes(const dnnl_primitive_desc& pd,
                                                      std::span<const dnnl_exec_arg_t> given) {
  const auto fits = [&](const std::shared_ptr<const dnnl_primitive_desc>& sized) {
    return std::ranges::all_of(pd.arguments, [&](const Argument& argument) {
      return !argument.is_sized_at_run_time ||
             *sized->desc(argument.id) == actual_desc(argument, given);
    });
  };
  const std::lock_guard lock(pd.resizer->mutex);
  return pd.resizer->sized.find(fits, [&] { return plan_sizes(pd, given); });
}

}  // namespace

Call::~Call() {
  // Only after a failure, which has been reported.
  if (!temporaries_.empty()) guarded([&] { stream().wait(); });
}

void* Call::temporary(const dnnl_engine& engine, std::size_t bytes) {
  return temporaries_.emplace_back(engine.engine, bytes).data();
}

void* Call::address_of(const Argument& argument, const dnnl_memory& memory) {
  if (memory.handle == nullptr || argument.reach == 0) return nullptr;
  // As in oneDNN, the primitive's descriptor says what the memory holds, not the memory's own.
  if (memory.known_bytes() < argument.reach) {
    refuse_argument(argument, "is smaller than its descriptor");
  }
  void* address = static_cast<std::byte*>(memory.handle) + argument.offset_bytes;
  const dnnl_engine& home = *argument.engine;
  const bool on_host = memory.engine == nullptr || memory.engine->is_cpu();
  if (on_host ? !home.is_cpu() : !memory.engine->shares_memory_with(home)) {
    if (argument.role != Role::value || !(on_host || home.is_cpu())) {
      refuse_argument(argument, "is in another engine's memory");
    }
    void* copy = temporary(home, argument.reach);
    stream_on(on_host ? home : *memory.engine).copy(copy, address, argument.reach);
    address = copy;
  }
  if (!argument.widen) return address;
  void* wide = temporary(home, argument.widen->op().dst.bytes());
  (*argument.widen)(stream_on(home), {.src = address, .dst = wide});
  return wide;
}

void* Call::apart_from_outputs(const Argument& input, void* address) {
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  const std::size_t bytes = input.reach - input.offset_bytes;
  const auto collides = [&](int id) {
    const Argument* output = pd_.find(id);
    if (output == nullptr || output->reach == 0) return false;
    const auto other = reinterpret_cast<std::uintptr_t>((*this)[id].address);
    if (id == input.in_place && start == other && input.desc == output->desc) return false;
    return start < other + output->reach - output->offset_bytes && other < start + bytes;
  };
  if (std::ranges::none_of(input.may_overlap, collides)) return address;
  void* copy = temporary(*input.engine, bytes);
  stream().copy(copy, address, bytes);
  return copy;
}

void Call::run(std::span<const dnnl_exec_arg_t> given) {
  const std::vector<Argument>& arguments = pd_.arguments;
  if (arguments.size() > few_.size()) {
    many_.resize(arguments.size());
    pointers_ = many_.data();
  }
  for (const auto& [id, memory] : given) {
    const Argument* argument = memory != nullptr ? pd_.find(id) : nullptr;
    if (argument == nullptr || argument->role == Role::constant) continue;
    void*& pointer = pointers_[argument - arguments.data()];
    if (pointer != nullptr) refuse_argument(*argument, "is given twice");
    pointer = address_of(*argument, *memory);
    if (argument->role == Role::scratchpad) scratch_ = {pointer, argument->reach};
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    if (argument.reach == 0) continue;
    if (pointers_[i] != nullptr) {
      if (!argument.may_overlap.empty()) pointers_[i] = apart_from_outputs(argument, pointers_[i]);
    } else if (argument.role == Role::constant) {
      pointers_[i] = argument.constant->data();
    } else if (argument.role != Role::unread && argument.role != Role::scratchpad) {
      refuse_argument(argument, "is missing, or its memory has no buffer");
    }
  }

  pd_.routine->run(*this);
  if (pd_.save_dst) {
    (*pd_.save_dst)(stream(), {.src = (*this)[DNNL_ARG_DST], .dst = (*this)[DNNL_ARG_WORKSPACE]});
  }
  if (temporaries_.empty()) return;
  stream().wait();
  temporaries_.clear();
}

QuantizationArgs Call::quantization(int id) const {
  if (pd_.arguments.back().id < DNNL_ARG_ATTR_SCALES) return {};
  return {(*this)[DNNL_ARG_ATTR_SCALES | id], (*this)[DNNL_ARG_ATTR_ZERO_POINTS | id]};
}

PostOpOperands Call::post_ops() const {
  PostOpOperands operands;
  operands.reserve(pd_.post_op_operands.size());
  for (const int id : pd_.post_op_operands) operands.push_back((*this)[id].address);
  return operands;
}

std::vector<const void*> Call::sources() const {
  void** first = pointers_ + (pd_.find(DNNL_ARG_MULTIPLE_SRC) - pd_.arguments.data());
  std::vector<const void*> all(first, first + pd_.source_count);
  return all;
}

void execute(const_dnnl_primitive_t primitive, dnnl_stream_t stream, int count,
             const dnnl_exec_arg_t* given) {
  const dnnl_primitive_desc& pd = at(primitive, "primitive").desc;
  require(at(stream, "stream").engine->shares_memory_with(*pd.engine),
          "the stream is of another engine than the primitive");
  require(count == 0 || (count > 0 && given != nullptr), "nargs is negative or args is null");
  const std::span list(given, count);
  if (pd.resizer) return Call(*with_sizes(pd, list), *stream).run(list);
  Call(pd, *stream).run(list);
}

}  // namespace treadle::onednn

extern "C" dnnl_status_t dnnl_primitive_execute(const_dnnl_primitive_t primitive,
                                                dnnl_stream_t stream, int nargs,
                                                const dnnl_exec_arg_t* args) {
  using namespace treadle::onednn;
  return guarded([&] { execute(primitive, stream, nargs, args); });
}
