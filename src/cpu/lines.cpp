// Runs a `LineProblem`. A task that has whole targets does everything while they are in its cache.
// Otherwise all tasks sum, their states are merged in scratch, and then all apply.

#include "cpu/direct_lines.hpp"
#include "cpu/quick_reduction_kernels.hpp"

namespace treadle::detail::cpu {
namespace {

constexpr float absent_inputs[] = {0, 0, 1, 0};  // Mean, variance, scale and shift.

class LinesRoutine final : public Routine {
 public:
  LinesRoutine(const CpuDevice& device, const LineProblem& problem, const LineLayout& layout)
      : threads_(device.threads),
        plan_(device, problem, layout),
        t_(plan_.tiling),
        direct_(device, problem, plan_),
        formula_(problem.formula),
        kernels_(line_kernels(device.target, problem.kind, formula_, is_one_tile())),
        quick_(choose_quick(device, problem.kind)),
        inputs_(side_tensors(problem, problem.target_inputs)),
        outputs_(side_tensors(problem, problem.target_outputs)),
        position_outputs_(side_tensors(problem, problem.position_outputs)) {
    if (position_outputs_[0].slot >= 0) reserve(t_.groups() * 2 * position_pitch() * sizeof(float));
    if (!t_.is_shared()) return;
    target_offset_ = reserve(8 * target_pitch() * sizeof(float));
    if (problem.always_sums() || outputs_[0].slot >= 0) {
      partial_offset_ = reserve(kernels_.state_size * t_.splits() * t_.lines() * sizeof(float));
    }
  }

  void run(const Call& call) const override {
    const auto is_given = [&](SideTensor tensor) { return tensor.data(call) != nullptr; };
    const Job job{call, !formula_.supplied_statistics || std::ranges::any_of(outputs_, is_given),
                  std::ranges::any_of(position_outputs_, is_given)};
    const std::int64_t tasks = t_.groups() * t_.splits();
    if (!t_.is_shared()) {
      threads_.run(tasks, [&](std::int64_t task) { run_whole(job, task); });
    } else {
      for_each_chunk(1, [&](std::int64_t i) { start_targets(job, i); });
      if (job.sums) threads_.run(tasks, [&](std::int64_t task) { run_part(job, task, true); });
      for_each_chunk(job.sums ? t_.members() * t_.splits() : 1,
                     [&](std::int64_t i) { finish_targets(job, i); });
      if (applies_later()) {
        threads_.run(tasks, [&](std::int64_t task) { run_part(job, task, false); }, job.sums);
      }
    }
    if (job.sums_positions) write_positions(call);
  }

 private:
  struct Job {
    const Call& call;
    bool sums;
    bool sums_positions;
  };

  /// A task's arrays.
  struct Work {
    Work(const TilePlan& plan, const Call& call) : tiles(plan, call, 15) {}
    Tiles tiles;
    LineArrays given = tiles.arrays(0);
    LineArrays states = tiles.arrays(4);
    LineArrays factors = tiles.arrays(8);
    LineArrays outputs = tiles.arrays(12);
    float* spare = tiles.arrays(14).data;
  };

  /// Targets that are merged together.
  static constexpr std::int64_t chunk = 2 * granule;

  bool is_one_tile() const { return t_.tile_positions == t_.length && !t_.is_shared(); }
  bool applies_later() const { return kernels_.apply != nullptr && !kernels_.streams; }
  std::int64_t position_pitch() const { return (divide_up(t_.length, granule) + 1) * granule; }
  std::int64_t target_pitch() const { return (divide_up(t_.targets(), granule) + 1) * granule; }
  /// Each target's inputs, and after them its factors.
  LineArrays of_targets(const Call& call, int first, std::int64_t target = 0) const {
    return {call.scratch_at<float>(target_offset_) + first * target_pitch() + target,
            target_pitch()};
  }
  LineArrays partial_states(const Call& call) const {
    return {call.scratch_at<float>(partial_offset_), t_.splits() * t_.lines()};
  }
  LineArrays position_sums(const Call& call, std::int64_t group) const {
    return {call.scratch_at<float>(0) + 2 * group * position_pitch(), position_pitch()};
  }

  /// Shares out chunks of targets, of which each merges `parts`. A few aren't worth a thread.
  template <class Visit>
  void for_each_chunk(std::int64_t parts, const Visit& visit) const {
    threads_.run_in_batches(divide_up(t_.targets(), chunk), divide_up(32, parts), visit);
  }

  template <class Visit>
  void for_each_block(std::int64_t group, const Visit& visit) const {
    const std::int64_t end = std::min(t_.blocks, (group + 1) * t_.group_blocks);
    for (std::int64_t i = group * t_.group_blocks; i < end; ++i) visit(t_.block(i));
  }

  /// Visits `tiles` at a time.
  template <class Visit>
  void for_each_tile(Range split, const Visit& visit, std::int64_t tiles = 1) const {
    const std::int64_t step = tiles * t_.tile_positions;
    for (std::int64_t done = 0; done < split.count; done += step) {
      visit(Range{split.first + done, std::min(step, split.count - done)});
    }
  }

  /// One of a tile's arrays, in the order of the lines.
  const float* ordered(Work& work, Range lines, const float* values) const {
    if (t_.keeps_order()) return values;
    t_.for_each_line(lines, [&](auto place, auto line, auto) {
      work.spare[line - lines.first] = values[place];
    });
    return work.spare;
  }

  void sum(const Call& call, Work& work, Range lines, Range split) const {
    if (direct_.sums()) return direct_.sum(call, lines, split, work.given[0], work.states);
    if (quick_ == nullptr) return sum_tiles(work, lines, split, split.first);
    const auto sum_part = [&](Range positions) {
      const bool merges = positions.first > split.first;
      if (!sum_quickly(call, work, lines, positions, merges ? work.outputs : work.states)) {
        sum_tiles(work, lines, positions, split.first);
      } else if (merges) {
        kernels_.merge(formula_, work.states, work.outputs, lines.count);
      }
    };
    const std::int64_t tiles = t_.in_columns() ? QuickBlock::longest_column / t_.tile_positions : 1;
    for_each_tile(split, sum_part, std::max<std::int64_t>(tiles, 1));
  }

  QuickReduction choose_quick(const CpuDevice& device, LineKind kind) const {
    const DType type = t_.is_turned() ? DType::f32 : plan_.whole[LineSlots::x].type;
    return quick_reduction(device.target, kind, formula_, type, t_.in_columns());
  }

  bool sum_quickly(const Call& call, Work& work, Range lines, Range positions,
                   LineArrays states) const {
    if (!t_.in_columns() && positions.count < QuickBlock::least_row) return false;
    if (t_.is_turned()) {
      work.tiles.load(lines, positions, 1);
      const Panel x = work.tiles.tile.x;
      return quick_({{x.data, x.pitch}, lines.count, positions.count}, states);
    }
    const SideTensor x = plan_.whole[LineSlots::x];
    const Runs runs = t_.runs(lines, positions, plan_.views[LineSlots::x]);
    const Rows rows{x.data(call) + runs.offset * size_of(x.type), runs.stride};
    return quick_({rows, lines.count, positions.count}, states);
  }

  /// The states hold the positions from `first` up to these.
  void sum_tiles(Work& work, Range lines, Range split, std::int64_t first) const {
    if (kernels_.streams) std::copy_n(work.given[0], lines.count, work.factors[0]);
    const bool applies_now = kernels_.streams || (applies_later() && is_one_tile());
    for_each_tile(split, [&](Range positions) {
      Tiles& tiles = work.tiles;
      tiles.load(lines, positions, kernels_.passes + (applies_now ? 1 : 0));
      kernels_.sum(formula_, tiles.tile, work.given, work.states, positions.first > first,
                   tiles.upcoming);
      if (!kernels_.streams) return;
      kernels_.apply(formula_, tiles.tile, work.factors, tiles.upcoming);
      tiles.store();
    });
  }

  void apply(const Job& job, Work& work, std::int64_t group, Range lines, Range split) const {
    if (direct_.applies()) return direct_.apply(job.call, lines, split, work.factors);
    for_each_tile(split, [&](Range positions) {
      Tiles& tiles = work.tiles;
      if (!job.sums || !is_one_tile()) tiles.load(lines, positions, 1);
      if (job.sums_positions) {
        const LineArrays sums = position_sums(job.call, group);
        for (int i = 0; i < 2 && lines.first == t_.block(group * t_.group_blocks).first; ++i) {
          std::fill_n(sums[i] + positions.first, positions.count, 0.0F);
        }
        plan_.helpers.add_by_position(tiles.tile, work.factors, sums[0] + positions.first,
                                      sums[1] + positions.first);
      }
      kernels_.apply(formula_, tiles.tile, work.factors, tiles.upcoming);
      tiles.store();
    });
  }

  void run_whole(const Job& job, std::int64_t group) const {
    if (direct_.takes_rows()) {
      const std::int64_t size = t_.group_blocks * t_.tile_lines;
      return direct_.run_rows(job.call, {group * size, std::min(size, t_.lines() - group * size)},
                              job.sums_positions ? position_sums(job.call, group) : LineArrays{});
    }
    Work work(plan_, job.call);
    for (int i = 0; i < 4; ++i) plan_.blocks.fill(absent_inputs[i], work.given[i], t_.tile_lines);
    for_each_block(group, [&](Range lines) {
      if (direct_.run_columns(job.call, lines)) return;
      for (int i = 0; i < 4; ++i) {
        if (inputs_[i].data(job.call) == nullptr) continue;
        plan_.read(job.call, inputs_[i], lines, 0, t_.keeps_order() ? work.given[i] : work.spare);
        if (t_.keeps_order()) continue;
        t_.for_each_line(lines, [&](auto place, auto line, auto) {
          work.given[i][place] = work.spare[line - lines.first];
        });
      }
      if (job.sums) sum(job.call, work, lines, {0, t_.length});
      kernels_.finish(formula_, work.states, work.given, work.factors, work.outputs, lines.count);
      for (int i = 0; i < 2; ++i) {
        if (outputs_[i].data(job.call) == nullptr) continue;
        plan_.write(job.call, outputs_[i], lines, ordered(work, lines, work.outputs[i]));
      }
      if (applies_later()) apply(job, work, group, lines, {0, t_.length});
    });
    work.tiles.finish();
  }

  void run_part(const Job& job, std::int64_t task, bool sums) const {
    Work work(plan_, job.call);
    const std::int64_t group = task / t_.splits();
    const std::int64_t split = task % t_.splits();
    const LineArrays from = of_targets(job.call, sums ? 0 : 4);
    const LineArrays to = sums ? work.given : work.factors;
    const LineArrays partial = partial_states(job.call);
    for_each_block(group, [&](Range lines) {
      // Of a target's inputs, its sums depend on the first at most.
      const int arrays = !sums ? 4 : plan_.whole[LineSlots::dy].slot >= 0 ? 1 : 0;
      const std::int64_t first_target = t_.target_of(lines.first);
      const bool in_order = t_.keeps_order() && t_.target_of(lines.first + lines.count - 1) ==
                                                    first_target + lines.count - 1;
      for (int i = 0; i < arrays; ++i) {
        if (in_order) {
          std::copy_n(from[i] + first_target, lines.count, to[i]);
        } else {
          t_.for_each_line(lines, [there = from[i], here = to[i]](auto place, auto, auto target) {
            here[place] = there[target];
          });
        }
      }
      if (!sums) return apply(job, work, group, lines, t_.split(split));
      sum(job.call, work, lines, t_.split(split));
      for (int i = 0; i < kernels_.state_size; ++i) {
        std::copy_n(ordered(work, lines, work.states[i]), lines.count,
                    partial[i] + split * t_.lines() + lines.first);
      }
    });
    work.tiles.finish();
  }

  Range targets_of(std::int64_t number) const {
    return {number * chunk, std::min(chunk, t_.targets() - number * chunk)};
  }

  void start_targets(const Job& job, std::int64_t number) const {
    const Range targets = targets_of(number);
    const LineArrays given = of_targets(job.call, 0, targets.first);
    for (int i = 0; i < 4; ++i)
      plan_.read(job.call, inputs_[i], targets, absent_inputs[i], given[i]);
  }

  void finish_targets(const Job& job, std::int64_t number) const {
    const Range targets = targets_of(number);
    alignas(cache_line) float memory[3][4 * chunk] = {};
    const LineArrays total{memory[0], chunk};
    const LineArrays recent{memory[1], chunk};
    const LineArrays next{memory[2], chunk};
    std::int64_t first_lines[chunk];
    for (std::int64_t i = 0; i < targets.count; ++i)
      first_lines[i] = t_.line_of(targets.first + i, 0);
    const bool in_order = first_lines[targets.count - 1] == first_lines[0] + targets.count - 1;

    // In two levels, so that rounding errors don't pile up.
    constexpr std::int64_t stretch = 256;
    const LineArrays partial = partial_states(job.call);
    const std::int64_t members = t_.members();
    const std::int64_t parts = job.sums ? members * t_.splits() : 0;
    for (std::int64_t first = 0; first < parts; first += stretch) {
      const LineArrays into = first == 0 ? total : recent;
      for (std::int64_t part = first; part < std::min(parts, first + stretch); ++part) {
        const std::int64_t offset = part / members * t_.lines() + t_.line_of(0, part % members);
        for (int field = 0; field < kernels_.state_size; ++field) {
          float* to = (part == first ? into : next)[field];
          const float* from = partial[field] + offset;
          if (in_order) {
            std::copy_n(from + first_lines[0], targets.count, to);
          } else {
            for (std::int64_t i = 0; i < targets.count; ++i) to[i] = from[first_lines[i]];
          }
        }
        if (part > first) kernels_.merge(formula_, into, next, targets.count);
      }
      if (first > 0) kernels_.merge(formula_, total, recent, targets.count);
    }
    kernels_.finish(formula_, total, of_targets(job.call, 0, targets.first),
                    of_targets(job.call, 4, targets.first), next, targets.count);
    for (int i = 0; i < 2; ++i) plan_.write(job.call, outputs_[i], targets, next[i]);
  }

  void write_positions(const Call& call) const {
    const auto add = plan_.blocks.apply({.action = Action::binary});
    threads_.run(2 * divide_up(t_.length, block_size), [&](std::int64_t task) {
      const int output = static_cast<int>(task % 2);
      const std::int64_t first = task / 2 * block_size;
      const Range positions{first, std::min(block_size, t_.length - first)};
      float* total = position_sums(call, 0)[output] + first;
      for (std::int64_t group = 1; group < t_.groups(); ++group) {
        add(total, position_sums(call, group)[output] + first, total, positions.count, 0, 0);
      }
      plan_.write(call, position_outputs_[output], positions, total);
    });
  }

  const Threads& threads_;
  TilePlan plan_;
  const LineTiling& t_;
  DirectLines direct_;
  LineFormula formula_;
  LineKernels kernels_;
  QuickReduction quick_;
  std::array<SideTensor, 4> inputs_;
  std::array<SideTensor, 2> outputs_;
  std::array<SideTensor, 2> position_outputs_;
  std::size_t target_offset_ = 0;
  std::size_t partial_offset_ = 0;
};

}  // namespace

Answer plan_lines(const Planner& planner, const LineProblem& problem) {
  if (problem.kind == LineKind::whole) return "its integers must not pass through f32";
  const LineLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  return std::make_unique<LinesRoutine>(device_of(planner), problem, layout);
}

}  // namespace treadle::detail::cpu
