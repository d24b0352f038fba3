#pragma once

// The two kernels of a `LineProblem`: one goes through the tensor, and the other merges the states
// that it has left in scratch, where work-groups share a target.

#include "gpu/kernels/column_walk.hpp"
#include "gpu/kernels/row_walks.hpp"

namespace treadle::detail::gpu {

/// A walk takes a thread through its lines, in one of the `LineForm`s. It has:
///   width             how many lines a thread has at a time, from `line` on, if it `exists`
///   start(round)      moves to the lines of one of its `rounds`
///   read(batch, last) one of the `batches` of a split
///   batch(lane)       what was read of a line, as math/lines-inl.hpp takes it
///   meet(states)      merges those of all threads that share the lines; one of them `leads`
///   apply(factors)    to what was read
///   write(epilogue)   stores that
template <class Math, class Walk, class Epilogue = NoChain>
struct LineKernel {
  static constexpr int max_threads = Walk::max_threads;
  static constexpr int min_resident = Walk::min_resident;
  static constexpr int width = Walk::width;
  static constexpr LineForm form = Walk::form;
  static constexpr int lanes = Walk::lanes;
  static constexpr int held = Walk::held;
  static constexpr int slack = 0;
  static std::size_t local_bytes(const LineTiling& t) { return Walk::local_bytes(t); }
  using State = typename Math::State;
  using Factors = typename Math::Factors;

  LineArguments a;
  Math math;
  Epilogue epilogue{};

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    if (a.partial_states != nullptr) item.allow_next_launch();
    // A second reading starts where the first has ended, with what is still in the cache.
    const int number = static_cast<int>(item.group());
    const LineTile tile(a.t, a.factors != nullptr ? item.groups() - 1 - number : number);
    Walk walk(a, item, tile, local);
#pragma unroll 1
    for (int round = 0; round < walk.rounds; ++round) {
      walk.start(round);
      run(walk, tile);
    }
  }

  TREADLE_DEVICE void run(Walk& walk, const LineTile& tile) const {
    const auto target = [&](int lane) {
      return a.targets.digits.target_of(walk.exists ? walk.line + lane : 0);
    };
    Lanes<Given, width> given;
    Lanes<Factors, width> factors;
    Lanes<State, width> states{};
    int batch = 0;
    // One line's inputs arrive while it sums. Several lines' would take too many registers.
    constexpr bool early = width == 1 && Math::has_dy;
    if (a.factors == nullptr) {
      unrolled<width>([&](int i) {
        given[i] = early ? a.targets.given(target(i))
                         : Given{a.targets.inputs[0].get(target(i), 0), 0, 0, 0};
      });
    }
    if constexpr (Math::streams) unrolled<width>([&](int i) { factors[i] = {{given[i].mean}}; });

    if (a.sums) {
      const bool applies_now = Math::streams || (Math::applies && a.partial_states == nullptr);
#pragma unroll 1
      for (;; ++batch) {
        const bool is_last = (batch + 1) * a.t.batch_positions >= tile.positions;
        walk.template read<Math::applies && !Math::streams ? Reuse::soon : Reuse::never>(
            batch, applies_now && is_last);
        unrolled<width>([&](int i) {
          auto&& own = walk.batch(i);
          // Threads in columns have no barriers in their sums, so each can take a way of its own.
          if constexpr (!is_in_rows(Walk::form) && std::is_same_v<Math, Normalize>) {
            if (batch > 0 && math.extend(states[i], own)) return;
          }
          const State state = math.sum(own, given[i]);
          states[i] = batch == 0 ? state : math.merge(states[i], state);
        });
        if constexpr (Math::streams) write(walk, factors);
        if (is_last) break;
      }
      walk.meet(math, states);
      if (a.partial_states != nullptr) {
        State* own = static_cast<State*>(a.partial_states) + tile.split * a.t.lines + walk.line;
        if (walk.leads) unrolled<width>([&](int i) { own[i] = states[i]; });
        return;
      }
    }

    unrolled<width>([&](int i) {
      if (a.factors != nullptr) {
        factors[i] = static_cast<const Factors*>(a.factors)[target(i)];
        return;
      }
      const auto finished = math.finish(states[i], early ? given[i] : a.targets.given(target(i)));
      factors[i] = finished.factors;
      if (a.sums && walk.leads && tile.split == 0) a.targets.put(walk.line + i, finished.outputs);
    });

    if constexpr (Math::applies && !Math::streams) {
      // The last batch is still there.
      bool is_held = a.sums;
      if (!is_held) batch = a.t.batches - 1;
#pragma unroll 1
      for (; batch >= 0; --batch, is_held = false) {
        if (!is_held) walk.template read<Reuse::never>(batch, true);
        write(walk, factors);
      }
    }
  }

  TREADLE_DEVICE void write(Walk& walk, const Lanes<Factors, width>& factors) const {
    math.has_other_form() ? walk.template apply<true>(factors)
                          : walk.template apply<false>(factors);
    walk.write(epilogue);
  }
};

template <class Math>
struct MergeKernel {
  static constexpr int max_threads = usual_threads;
  static constexpr int min_resident = 2;
  using State = typename Math::State;

  LineTiling t;
  Targets targets;
  Divisor<std::int64_t> members;
  std::int64_t lines;
  const State* partial_states;
  typename Math::Factors* factors;
  Math math;

  TREADLE_DEVICE void operator()(Item item, std::byte* local) const {
    item.allow_next_launch();
    const int copy = divide(item.thread(), t.across);
    const std::int64_t own =
        std::int64_t{item.group()} * t.group_lines + (item.thread() - copy * t.across);
    const std::int64_t target = at_most(own, t.lines - 1);
    const Given given = targets.given(target);
    const auto part = [&](std::int64_t number) {
      number = at_most(number, t.length - 1);
      const std::int64_t split = divide(number, members);
      return partial_states[split * lines +
                            targets.digits.line_of(target, number - split * members)];
    };
    constexpr int together = LineTraits<Math>::heavy ? 1 : 4;
    Lanes<State, 1> total{};
#pragma unroll 1
    for (std::int64_t first = copy; first < t.length; first += together * t.copies) {
      State parts[together];
      unrolled<together>([&](int j) { parts[j] = part(first + j * t.copies); });
      unrolled<together - 1>([&](int j) {
        if (first + (j + 1) * t.copies < t.length) parts[0] = math.merge(parts[0], parts[j + 1]);
      });
      total[0] = first == copy ? parts[0] : math.merge(total[0], parts[0]);
    }
    meet_in_columns(item, t, copy, math, total, local);
    if (copy > 0 || own > target) return;
    const auto finished = math.finish(total[0], given);
    targets.put(target, finished.outputs);
    if constexpr (Math::applies && !Math::streams) factors[target] = finished.factors;
  }
};

/// Merges `splits` states for each line of `shape`.
template <class Math>
void launch_merge(Queue& queue, const Math& math, const LineShape& shape, std::int64_t splits,
                  const Targets& targets, const void* partial_states, void* factors) {
  using State = typename Math::State;
  const MergeKernel<Math> kernel{merge_tiling(shape.targets(), shape.members() * splits),
                                 targets,
                                 shape.members(),
                                 shape.lines(),
                                 static_cast<const State*>(partial_states),
                                 static_cast<typename Math::Factors*>(factors),
                                 math};
  launch(queue, kernel,
         {kernel.t.work_groups(), kernel.t.threads, kernel.t.threads * sizeof(State)});
}

}  // namespace treadle::detail::gpu
