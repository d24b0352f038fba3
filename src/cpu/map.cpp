#include <cstring>
#include <memory>
#include <optional>

#include "core/map_problem.hpp"
#include "cpu/evaluator.hpp"
#include "cpu/staged_writes.hpp"
#include "cpu/transposed_tiles.hpp"

namespace treadle::detail::cpu {
namespace {

/// Elements times steps in a task: some microseconds, against the 0.1 that handing it out costs.
constexpr std::int64_t task_work = 1 << 15;
/// The most elements of small planes that are transposed at a time.
constexpr std::int64_t planes_size = 2048;

/// A step whose operand has the same `period` values over and over, for `stretch` flat indices.
struct Repetition {
  static constexpr std::int64_t max_period = 1024;

  int step = -1;
  std::int64_t period = 1;
  std::int64_t stretch = 1;
};

Repetition find_repetition(const Program& program) {
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    if (!program.steps[i].has_operand()) continue;
    const auto axes = program.axes_of(program.steps[i].operand);
    Repetition found;
    if (axes[0].stride == 0) {
      found = {i, 1, axes[0].size};
    } else if (axes.size() > 1 && axes[1].stride == 0 && axes[0].size <= Repetition::max_period) {
      found = {i, axes[0].size, axes[0].size * axes[1].size};
    }
    if (found.stretch >= 2 * (found.period - 1 + block_size)) return found;
  }
  return {};
}

template <class Real>
class MapRoutine final : public Routine {
 public:
  MapRoutine(const CpuDevice& device, const MapProblem& problem) : threads_(device.threads) {
    const bool streaming = device.should_stream(bytes_moved(problem.tensors));
    std::span<const Program> passes = problem.passes;
    if (const auto& last = problem.last_blocks; last && last->size <= block_size) {
      last_blocks_.emplace(Blocks{{device, passes[passes.size() - 2], streaming},
                                  {device, last->pass, streaming},
                                  last->size,
                                  last->filled});
      passes = passes.first(passes.size() - 2);
    }
    passes_.reserve(passes.size());
    for (const Program& pass : passes) {
      passes_.push_back(
          {{device, pass, streaming}, find_transposition(pass), find_repetition(pass)});
    }
  }

  void run(const Call& call) const override {
    for (const auto& [evaluator, turn, repetition] : passes_) {
      const std::int64_t plane = turn.rows * turn.columns;
      // Short rows of the destination are worth a tile only if they join up.
      if (turn.step < 0 || (turn.columns < 16 && turn.middle > 1) || plane < 32) {
        run_flat(call, evaluator, repetition);
      } else if (turn.middle == 1 && plane <= planes_size && plane < evaluator.program().count) {
        run_planes(call, evaluator, turn);
      } else {
        run_tiles(call, evaluator, turn);
      }
    }
    if (last_blocks_) run_blocks(call, *last_blocks_);
  }

 private:
  struct Pass {
    Evaluator<Real> evaluator;
    Transposition transposition;
    Repetition repetition;
  };

  /// `LastBlocks`, with the pass over only their elements.
  struct Blocks {
    Evaluator<Real> reader;
    Evaluator<Real> writer;
    int size;
    int filled;
  };

  void run_flat(const Call& call, const Evaluator<Real>& evaluator,
                const Repetition& repetition) const {
    const Program& program = evaluator.program();
    const std::int64_t blocks = task_work / block_size / std::ssize(program.steps);
    const std::int64_t length = std::max<std::int64_t>(blocks, 16) * block_size;
    threads_.run(divide_up(program.count, length), [&](std::int64_t task) {
      const std::int64_t end = std::min((task + 1) * length, program.count);
      if (evaluator.needs_no_blocks()) {
        evaluator.run(call, task * length, end - task * length);
      } else if (repetition.step >= 0) {
        run_repeating(call, evaluator, repetition, task * length, end);
      } else {
        evaluator.for_each_block(call, task * length, end, [&](auto index, auto count) {
          evaluator.run(call, index, count);
        });
      }
      evaluator.finish();
    });
  }

  /// Reads a broadcast operand once a stretch, and not once a block.
  static void run_repeating(const Call& call, const Evaluator<Real>& evaluator,
                            const Repetition& repetition, std::int64_t begin, std::int64_t end) {
    alignas(cache_line) Real values[Repetition::max_period + block_size + granule];
    while (begin < end) {
      const std::int64_t stop =
          std::min(end, divide_up(begin + 1, repetition.stretch) * repetition.stretch);
      const std::int64_t needed = std::min(repetition.period - 1 + block_size, stop - begin);
      for (std::int64_t done = 0; done < needed; done += block_size) {
        const std::int64_t count = std::min(block_size, needed - done);
        const Real* read =
            evaluator.fetch(call, repetition.step, begin + done, count, values + done);
        if (read != values + done) std::copy_n(read, count, values + done);
      }
      evaluator.for_each_block(call, begin, stop, [&](auto index, auto count) {
        evaluator.run(call, index, count, nullptr, repetition.step,
                      values + (index - begin) % repetition.period);
      });
      begin = stop;
    }
  }

  void run_tiles(const Call& call, const Evaluator<Real>& evaluator,
                 const Transposition& turn) const {
    const Program& program = evaluator.program();
    const auto transpose = evaluator.kernels().transpose(program.steps[turn.step].operand.type);
    const TransposedTiles tiles(program, turn, size_of(program.dst.type) > 2 ? 64 : 128);
    threads_.run(tiles.tasks(), [&](std::int64_t task) {
      const auto storage = std::make_unique_for_overwrite<Real[]>(tiles.room());
      Real* tile = align_to_line(storage.get());
      const auto read = [&](const std::byte* src, std::int64_t rows, std::int64_t columns) {
        transpose(src, turn.column_stride, tile, tiles.pitch(), rows, columns);
      };
      tiles.run(call, task, read, [&](std::int64_t start, std::int64_t length, std::int64_t place) {
        evaluator.for_each_block(call, start, start + length, [&](auto index, auto count) {
          evaluator.run(call, index, count, nullptr, turn.step, tile + place + index - start);
        });
      });
      evaluator.finish();
    });
  }

  /// Many whole planes make a tile, as in a shuffle of channels that are last.
  void run_planes(const Call& call, const Evaluator<Real>& evaluator,
                  const Transposition& turn) const {
    const Program& program = evaluator.program();
    const Access& operand = program.steps[turn.step].operand;
    const auto transpose = evaluator.kernels().transpose(operand.type);
    const std::byte* src = call.locate(operand);
    const int size = size_of(operand.type);
    const std::int64_t plane = turn.rows * turn.columns;
    const std::int64_t tile_size = planes_size / plane * plane;
    const std::int64_t length = task_work / tile_size * tile_size;
    const bool copies = program.steps.size() == 1 && program.steps[0].alpha == 1;
    Real* const target =
        copies && program.is_dense(program.dst) ? evaluator.direct_target(call, 0, 0) : nullptr;

    threads_.run(divide_up(program.count, length), [&](std::int64_t task) {
      alignas(cache_line) Real tile[planes_size + granule];
      Cursor planes(program.axes_of(operand).subspan(2), task * length / plane);
      const std::int64_t end = std::min((task + 1) * length, program.count);
      for (std::int64_t start = task * length; start < end; start += tile_size) {
        const std::int64_t stop = std::min(start + tile_size, end);
        Real* const out = target != nullptr ? target + start : tile;
        for (std::int64_t done = 0; start + done < stop; done += plane, planes.advance(1)) {
          transpose(src + planes.offset() * size, turn.column_stride, out + done, turn.columns,
                    turn.rows, turn.columns);
        }
        if (target != nullptr) continue;
        evaluator.for_each_block(call, start, stop, [&](auto index, auto count) {
          evaluator.run(call, index, count, nullptr, turn.step, tile + index - start);
        });
      }
      evaluator.finish();
    });
  }

  void run_blocks(const Call& call, const Blocks& blocks) const {
    const std::int64_t count = blocks.writer.program().count / blocks.size;
    const std::int64_t at_once = block_size / blocks.size;
    const std::int64_t length = task_work / block_size * at_once;
    threads_.run(divide_up(count, length), [&](std::int64_t task) {
      BlockBuffer<Real> buffer;
      BlockBuffer<Real> padded{};
      const std::int64_t end = std::min((task + 1) * length, count);
      for (std::int64_t first = task * length; first < end; first += at_once) {
        const std::int64_t taken = std::min(at_once, end - first);
        const Real* x = blocks.reader.fetch(call, 0, first * blocks.filled, taken * blocks.filled,
                                            buffer.values);
        for (int i = 0; i < blocks.filled; ++i) {
#pragma GCC unroll 4
          for (std::int64_t block = 0; block < taken; ++block) {
            padded.values[block * blocks.size + i] = x[block * blocks.filled + i];
          }
        }
        blocks.writer.run(call, first * blocks.size, taken * blocks.size, nullptr, 0,
                          padded.values);
      }
      blocks.writer.finish();
    });
  }

  const Threads& threads_;
  std::vector<Pass> passes_;
  std::optional<Blocks> last_blocks_;
};

void plain_copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }

class CopyRoutine final : public Routine {
 public:
  CopyRoutine(const CpuDevice& device, const MapProblem& problem)
      : device_(device),
        program_(problem.passes[0]),
        streaming_(device.should_stream(bytes_moved(problem.tensors))) {}

  void run(const Call& call) const override {
    const Access& src = program_.steps[0].operand;
    const std::byte* from = call.locate(src);
    std::byte* to = call.locate(program_.dst);
    if (from == to && std::ranges::equal(program_.axes_of(src), program_.axes_of(program_.dst))) {
      return;
    }
    const int size = size_of(src.type);
    const std::int64_t length = 4 * task_work / size;
    const auto axes = program_.axes_of(src);
    if (axes.size() > 1 && axes[0].size * size < long_run && program_.is_dense(program_.dst)) {
      return gather_runs(from, to, axes[0].size * size, length / axes[0].size);
    }
    device_.threads.run(divide_up(program_.count, length), [&](std::int64_t task) {
      Cursor source(program_.axes_of(src), task * length);
      Cursor target(program_.axes_of(program_.dst), task * length);
      for (std::int64_t left = std::min(length, program_.count - task * length); left > 0;) {
        const std::int64_t count = std::min({left, source.run(), target.run()});
        const auto copy =
            streaming_ && count * size >= long_run ? device_.map.stream_copy : plain_copy;
        if (count * size < long_run) {
          for (std::int64_t i = 0; i < count * size; i += cache_line) {
            __builtin_prefetch(from + source.offset() * size + i + prefetch_distance);
            __builtin_prefetch(to + target.offset() * size + i + prefetch_distance);
          }
        }
        copy(to + target.offset() * size, from + source.offset() * size, count * size);
        source.advance(count);
        target.advance(count);
        left -= count;
      }
      if (streaming_) device_.map.fence();
    });
  }

 private:
  /// Short runs of `bytes` to a dense tensor, `each` of them in a task.
  void gather_runs(const std::byte* src, std::byte* dst, std::int64_t bytes,
                   std::int64_t each) const {
    const auto axes = program_.axes_of(program_.steps[0].operand);
    const std::int64_t size = size_of(program_.dst.type);
    // A short second axis is part of each record, so that the loops run along the third.
    const bool joins = axes.size() > 2 && axes[1].size < std::min<std::int64_t>(axes[2].size, 9) &&
                       axes[1].size * axes[1].size * bytes <= staged_bytes;
    const std::int64_t ways = joins ? axes[1].size : 1;
    const auto outer = axes.subspan(joins ? 2 : 1);
    const std::int64_t record = ways * bytes;
    const auto write = [&](std::int64_t first, std::int64_t count, std::byte* to) {
      with_chunk(bytes, [&](auto chunk) {
        Cursor(outer, first).for_each_run(count, [&](auto done, auto offset, auto length) {
          for (std::int64_t way = 0; way < ways; ++way) {
            copy_rows<decltype(chunk)::value>(to + done * record + way * bytes, record,
                                              src + (offset + way * axes[1].stride) * size,
                                              outer[0].stride * size, bytes, length);
          }
        });
      });
    };
    const std::int64_t records = program_.count / axes[0].size / ways;
    write_records(device_, streaming_, dst, record, records, each / ways, write);
  }

  const CpuDevice& device_;
  Program program_;
  bool streaming_;
};

}  // namespace

Answer plan_copy(const Planner& planner, const MapProblem& problem) {
  if (problem.passes.size() != 1 || !problem.passes[0].conversion.keep_bits) {
    return "it is not a plain copy of whole blocks";
  }
  const Program& pass = problem.passes[0];
  for (const Access& access : {pass.dst, pass.steps[0].operand}) {
    const Axis run = pass.axes_of(access)[0];
    if (run.stride != 1 || (run.size < 8 && access.rank > 1)) {
      return "the tensors share no contiguous runs of 8 elements";
    }
  }
  return std::make_unique<CopyRoutine>(device_of(planner), problem);
}

Answer plan_map(const Planner& planner, const MapProblem& problem) {
  if (problem.obstacle != nullptr) return problem.obstacle;
  if (problem.arithmetic == Arithmetic::f32) {
    return std::make_unique<MapRoutine<float>>(device_of(planner), problem);
  }
  return std::make_unique<MapRoutine<double>>(device_of(planner), problem);
}

}  // namespace treadle::detail::cpu
