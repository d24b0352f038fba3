// The window family with a thread for each output: for windows that fit no tile, and for s32.

#include "gpu/kernels/window_element.hpp"

namespace treadle::detail::gpu {

struct GeneralWindow {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 2;

  window::Shape shape;
  std::int64_t count;
  std::byte* dst;
  DType dst_type;

  Grid grid() const {
    constexpr std::int64_t most_groups = 1 << 20;
    return {.groups = std::min(window::divide_up(count, usual_threads), most_groups)};
  }

  template <class Visit>
  TREADLE_DEVICE void for_each_output(Item item, const Visit& visit) const {
#pragma unroll 1
    for (std::int64_t i = std::int64_t{item.group()} * usual_threads + item.thread(); i < count;
         i += std::int64_t{item.groups()} * usual_threads) {
      visit(i);
    }
  }
};

template <class Number>
struct GeneralWindowKernel : GeneralWindow {
  window::Fold fold;
  Number initial;
  ElementReader<Number> src;
  std::byte* indices;
  DType index_type;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    for_each_output(item, [&](std::int64_t i) {
      const window::Folded<Number> folded = window::fold_element(
          shape, fold, initial, i, src, ElementReader<int>{indices, index_type});
      write_element(dst, dst_type, i, folded.value);
      if (fold == window::Fold::max_and_index)
        write_element(indices, index_type, i, std::int64_t{folded.index});
    });
  }
};

struct GeneralLrnKernel : GeneralWindow {
  window::Response response;
  ElementReader<float> src;
  ElementReader<float> diff_dst;

  TREADLE_DEVICE void operator()(Item item, std::byte*) const {
    for_each_output(item, [&](std::int64_t i) {
      write_element(dst, dst_type, i,
                    lrn_element(shape, response, diff_dst.data != nullptr, i, src, diff_dst));
    });
  }
};

namespace {

GeneralWindow bind(const window::Shape& shape, const Access& dst, const Call& call) {
  return {shape, shape.output_count(), call.locate(dst), dst.type};
}

std::byte* locate_if_any(const Call& call, const Access& access) {
  return access.slot < 0 ? nullptr : call.locate(access);
}

template <class Number>
Answer plan_in(const WindowProblem& problem, const WindowLayout& layout, Number initial) {
  return routine_of([shape = layout.shape, fold = problem.fold, initial,
                     src = problem.access(problem.src), indices = problem.access(problem.indices),
                     dst = layout.epilogue.dst](const Call& call) {
    const GeneralWindowKernel<Number> kernel{
        bind(shape, dst, call),       fold,        initial, {call.locate(src), src.type},
        locate_if_any(call, indices), indices.type};
    launch(call.queue, kernel, kernel.grid());
  });
}

}  // namespace

Answer plan_general_window(const Planner& planner, const WindowProblem& problem) {
  const WindowLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (!layout.is_plain()) return "it has post-ops, or the output is not dense";
  if (!problem.is_wide()) return plan_in(problem, layout, problem.initial);
  // What only picks one of its inputs needs no double, which some devices lack.
  const auto picks = [](const window::Mapping& axis) {
    return axis.weighting == window::Weighting::none;
  };
  if (layout.epilogue.dst.type == DType::s32 && std::ranges::all_of(problem.space, picks)) {
    return plan_in<std::int64_t>(
        problem, layout, problem.initial < 0 ? std::numeric_limits<std::int32_t>::min() : 0);
  }
  if (facts_of(planner).has_f64) return plan_in<double>(problem, layout, problem.initial);
  return plan_in(problem, layout, problem.initial);
}

Answer plan_general_lrn(const Planner&, const LrnProblem& problem) {
  const WindowLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  if (!layout.is_plain()) return "it has post-ops, or the output is not dense";
  return routine_of([shape = layout.shape, response = problem.response,
                     src = problem.access(problem.src), diff_dst = problem.access(problem.diff_dst),
                     dst = layout.epilogue.dst](const Call& call) {
    const GeneralLrnKernel kernel{bind(shape, dst, call),
                                  response,
                                  {call.locate(src), src.type},
                                  {locate_if_any(call, diff_dst), diff_dst.type}};
    launch(call.queue, kernel, kernel.grid());
  });
}

}  // namespace treadle::detail::gpu
