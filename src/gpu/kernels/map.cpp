// The general map kernel: any chain, types and strides.

#include <algorithm>
#include <cstring>
#include <vector>

#include "gpu/kernels/chain.hpp"
#include "gpu/kernels/passes.hpp"

namespace treadle::detail::gpu {

template <class Number, class Table>
struct MapKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 4;
  static constexpr int lanes = sizeof(Number) == 4 ? 8 : 4;

  FlatRange<lanes> range;
  BoundChain<Table, true> chain;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    const Window<lanes> window = range.window(item);
    if (!window.empty()) chain.run(Lanes<Number, lanes>{}, window);
  }
};

/// Puts a piece of a table into scratch. A copy from the host would have to outlive the call.
struct WriteKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 1;
  static constexpr int capacity = 248;

  std::uint32_t* to;
  int count;
  std::uint32_t words[capacity];

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    if (item.thread() < count) to[item.thread()] = words[item.thread()];
  }
};

namespace {

void write_table(Queue& queue, std::byte* to, std::span<const std::byte> table) {
  for (std::size_t done = 0; done < table.size(); done += sizeof WriteKernel::words) {
    const std::size_t bytes = std::min(sizeof WriteKernel::words, table.size() - done);
    WriteKernel kernel{
        reinterpret_cast<std::uint32_t*>(to + done), static_cast<int>(bytes / 4), {}};
    std::memcpy(kernel.words, table.data() + done, bytes);
    launch(queue, kernel, {});
  }
}

std::size_t table_bytes(const Program& pass) {
  return pass.steps.size() * sizeof(BoundStep) + pass.axes.size() * sizeof(FastAxis);
}

template <class Number>
class MapRoutine final : public Routine {
 public:
  MapRoutine(std::span<const Program> passes, std::unique_ptr<Routine> before)
      : before_(std::move(before)), passes_(passes.begin(), passes.end()) {
    std::size_t most = 0;
    for (const Program& pass : passes) {
      if (!InlineTable::holds(pass)) most = std::max(most, table_bytes(pass));
    }
    reserve(most);
  }

  void run(const Call& call) const override {
    if (before_) before_->run(call);
    for (const Program& pass : passes_) {
      if (InlineTable::holds(pass)) {
        start(call, pass, bind_inline<true>(pass, call));
      } else {
        start(call, pass, bind_in_scratch(pass, call));
      }
    }
  }

 private:
  static BoundChain<ScratchTable, true> bind_in_scratch(const Program& pass, const Call& call) {
    const std::size_t steps_bytes = pass.steps.size() * sizeof(BoundStep);
    std::vector<std::byte> table(table_bytes(pass));
    bind_steps(pass, call, reinterpret_cast<BoundStep*>(table.data()));
    std::ranges::copy(pass.axes, reinterpret_cast<FastAxis*>(table.data() + steps_bytes));
    write_table(call.queue, call.scratch, table);
    auto chain = BoundChain<ScratchTable, true>::of(pass, call);
    chain.table = {call.scratch_at<BoundStep>(0), call.scratch_at<FastAxis>(steps_bytes)};
    return chain;
  }

  template <class Table>
  static void start(const Call& call, const Program& pass, const BoundChain<Table, true>& chain) {
    const MapKernel<Number, Table> kernel{{pass.count, chain.dst.data, size_of(pass.dst.type)},
                                          chain};
    launch(call.queue, kernel, kernel.range.grid());
  }

  std::unique_ptr<Routine> before_;
  std::vector<Program> passes_;
};

}  // namespace

const char* special_kernel_obstacle(const MapProblem& problem) {
  if (problem.obstacle != nullptr) return problem.obstacle;
  if (problem.passes.empty()) return "the tensor is empty";
  return problem.arithmetic != Arithmetic::f32 ? "it needs wider arithmetic than f32" : nullptr;
}

bool is_dense_float(const Program& pass, int operands) {
  const auto fits = [&](const Access& access) {
    return pass.is_dense(access) && access.type == pass.dst.type;
  };
  return pass.dst.type <= DType::f16 && fits(pass.dst) && pass.conversion.is_default() &&
         !pass.conversion.keep_bits &&
         std::all_of(pass.steps.begin(), pass.steps.begin() + operands,
                     [&](const Step& step) { return step.has_operand() && fits(step.operand); });
}

Answer with_other_passes(const MapProblem& problem, std::unique_ptr<Routine> first) {
  if (problem.passes.size() == 1) return {std::move(first)};
  std::unique_ptr<Routine> edge;
  if (problem.passes.size() == 2) edge = gather_routine(problem.passes[1]);
  if (const auto& last = problem.last_blocks; last && problem.passes.size() == 3) {
    edge = gather_routine(last->pass, last->size, last->filled);
  }
  if (edge) {
    return routine_of([first = std::move(first), edge = std::move(edge)](const Call& call) {
      first->run(call);
      edge->run(call);
    });
  }
  return std::make_unique<MapRoutine<float>>(std::span(problem.passes).subspan(1),
                                             std::move(first));
}

Answer plan_map(const Planner& planner, const MapProblem& problem) {
  if (problem.obstacle != nullptr) return problem.obstacle;
  const bool has_f64 = facts_of(planner).has_f64;
  if (problem.arithmetic == Arithmetic::f64 && !has_f64) return "the device has no f64";
  if (problem.arithmetic == Arithmetic::integer) {
    return std::make_unique<MapRoutine<std::int64_t>>(problem.passes, nullptr);
  }
  if (problem.arithmetic != Arithmetic::f32 && has_f64) {
    return std::make_unique<MapRoutine<double>>(problem.passes, nullptr);
  }
  return std::make_unique<MapRoutine<float>>(problem.passes, nullptr);
}

}  // namespace treadle::detail::gpu
