#pragma once

// Brings the tiles of a `LineProblem` from tensors of any type to its kernels, and back.

#include <array>
#include <optional>
#include <vector>

#include "cpu/evaluator.hpp"
#include "cpu/line_kernels.hpp"
#include "cpu/line_tiling.hpp"

namespace treadle::detail::cpu {

/// A tensor of targets or positions.
struct SideTensor {
  int slot = -1;
  DType type = DType::f32;

  std::byte* data(const Call& call) const { return slot < 0 ? nullptr : call.get<std::byte>(slot); }
};

template <std::size_t N>
std::array<SideTensor, N> side_tensors(const LineProblem& problem,
                                       const std::array<int, N>& slots) {
  std::array<SideTensor, N> tensors;
  for (std::size_t i = 0; i < N; ++i) {
    if (slots[i] >= 0) tensors[i] = {slots[i], problem.desc(slots[i]).dtype()};
  }
  return tensors;
}

/// A thread's own, which a tile's size bounds. Fresh memory for each task would fault in.
class WorkingMemory {
 public:
  float* get(std::int64_t count) {
    if (std::ssize(floats_) < count + granule) floats_.resize(count + granule);
    return align_to_line(floats_.data());
  }

 private:
  std::vector<float> floats_;
};

/// What a plan knows of its tiles.
struct TilePlan {
  TilePlan(const CpuDevice& device, const LineProblem& problem, const LineLayout& layout);

  /// Converts a range of a tensor, or gives `absent` if the call has none.
  void read(const Call& call, SideTensor tensor, Range range, float absent, float* out) const;
  void write(const Call& call, SideTensor tensor, Range range, const float* values) const;
  /// As `LineHelpers::turn`, for dense arrays.
  void turn(Panel in, std::int64_t rows, std::int64_t columns, float* out,
            std::int64_t out_pitch) const;

  LineTiling tiling;
  const BlockKernels<float>& blocks;
  LineHelpers helpers;
  std::array<SideTensor, LineSlots::roles> whole;
  std::array<LineView, LineSlots::roles> views;
  std::array<SideTensor, 2> position_inputs;
  std::optional<Evaluator<float>> dst;
  std::optional<Evaluator<float>> changed;
  bool stays_cached;  ///< The destination, if there is one.
  /// It does, and the kernels' floats are its elements.
  bool stores_directly;
};

/// A task's tile, and the memory for it.
class Tiles {
 public:
  /// Also sets aside `arrays` arrays with a float for each line of a tile.
  Tiles(const TilePlan& plan, const Call& call, int arrays);

  LineArrays arrays(int first) const { return {arrays_ + first * line_pitch_, line_pitch_}; }

  /// `passes` will go over the tile, during which the next one can arrive.
  void load(Range lines, Range positions, int passes);
  void store() const;
  /// Ends the task.
  void finish() const;

  LineTile tile;
  Upcoming upcoming;

 private:
  using Role = LineSlots::Role;

  Runs runs(Role role) const { return plan_.tiling.runs(lines_, positions_, plan_.views[role]); }
  std::byte* address(Role role, const Runs& runs) const;
  bool suits_kernels(const Runs& runs) const;
  void convert(Role role, float* out) const;
  Panel fetch(Role role, float* buffer);
  void load_positions();
  void aim_at_next(int passes);
  void put(const Evaluator<float>& evaluator, const float* values) const;

  const TilePlan& plan_;
  const Call& call_;
  Range lines_;
  Range positions_;
  bool direct_ = false;
  std::int64_t line_pitch_;
  float* arrays_;
  float* by_position_[2];
  float* x_;
  float* dy_;
  float* out_;
  float* spare_;
  float* changed_;
};

}  // namespace treadle::detail::cpu
