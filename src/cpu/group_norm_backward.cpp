#include <cmath>

#include "cpu/norm_tiles.hpp"

namespace treadle::detail::cpu {
namespace {

// With r = 1 / sqrt(variance + epsilon), each channel has the sums A of dy and B of dy * (x -
// mean).
//   diff_shift = A and diff_scale = r * B, summed over the samples
//   dx = r * (scale * dy - mean(scale * A) - (x - mean) * r^2 * mean(scale * B))
// where the means are over the group's elements.
class GroupNormBackwardRoutine final : public Routine {
 public:
  GroupNormBackwardRoutine(const CpuDevice& device, const GroupNormBackwardProblem& problem,
                           NormLayout layout)
      : threads_(device.threads),
        slots_(problem),
        x_view_(layout.src),
        dy_view_(layout.diff_dst),
        tiling_(problem, layout.src, problem.desc(problem.src).dtype()),
        type_(problem.desc(problem.src).dtype()),
        parameter_type_(problem.desc(problem.scale).dtype()),
        kernels_(norm_kernels(device.target, type_)),
        writer_(device, kernels_, std::move(layout), !problem.supplied_statistics,
                device.should_stream(bytes_moved(problem.tensors))) {
    if (x_view_.channels_last && x_view_.pitch == problem.channels &&
        dy_view_.pitch == problem.channels) {
      joined_ = rows_to_join(problem.channels, tiling_.tile_positions);
    }
    batches_ = tiling_.tiles == 1 ? tiling_.sample_batches() : 1;
    reserve(batches_ * problem.channels * sizeof(Sums));
    if (tiling_.tiles > 1) {
      tile_sums_offset_ =
          reserve(tiling_.wave * tiling_.tiles * tiling_.tile_channels * sizeof(Sums));
      group_sums_offset_ = reserve(tiling_.wave * tiling_.slab_groups() * sizeof(Sums));
    }
  }

  void run(const Call& call) const override {
    const int size = size_of(type_);
    const Inputs in{
        call,
        {call.get<std::byte>(slots_.src), x_view_, size},
        {call.get<std::byte>(slots_.diff_dst), dy_view_, size},
        call.slots[slots_.diff_scale] != nullptr || call.slots[slots_.diff_shift] != nullptr};
    if (tiling_.tiles == 1) {
      run_whole_slabs(in);
    } else {
      std::fill_n(call.scratch_at<Sums>(0), tiling_.channels, Sums{});
      for (std::int64_t first = 0; first < tiling_.slabs; first += tiling_.wave) {
        run_wave(in, first, std::min(tiling_.wave, tiling_.slabs - first));
      }
    }
    if (in.wants_parameters) write_parameters(call);
  }

 private:
  struct Inputs {
    const Call& call;
    NormInput x;
    NormInput dy;
    bool wants_parameters;
  };

  bool needs_sums(const Inputs& in) const {
    return in.wants_parameters || !slots_.supplied_statistics;
  }

  void run_whole_slabs(const Inputs& in) const {
    threads_.run(tiling_.tasks(), [&](std::int64_t task) {
      Columns columns(joined_ * tiling_.slab_channels);
      std::vector<Sums> sums(tiling_.slab_channels);
      std::vector<Sums> group_sums(tiling_.slab_groups());
      tiling_.for_each_slab(task, [&](std::int64_t batch, const Tile& slab) {
        if (needs_sums(in)) {
          Sums* parameters = in.call.scratch_at<Sums>(0) + batch * tiling_.channels;
          if (slab.sample == batch * tiling_.task_samples) {
            std::fill_n(parameters + slab.channel, slab.channels, Sums{});
          }
          std::ranges::fill(group_sums, Sums{});
          sum(in, slab, columns, sums.data());
          gather(in, slab, sums.data(), columns, group_sums.data(), parameters);
        }
        write(in, slab, group_sums.data(), columns);
      });
      writer_.finish();
    });
  }

  void run_wave(const Inputs& in, std::int64_t first, std::int64_t slabs) const {
    const std::int64_t tiles = tiling_.tiles;
    const std::int64_t width = tiling_.tile_channels;
    const std::int64_t groups = tiling_.slab_groups();
    auto* sums = in.call.scratch_at<Sums>(tile_sums_offset_);
    auto* group_sums = in.call.scratch_at<Sums>(group_sums_offset_);
    const auto tile_of = [&](std::int64_t i) { return tiling_.tile(first + i / tiles, i % tiles); };

    std::fill_n(group_sums, slabs * groups, Sums{});
    if (needs_sums(in)) {
      threads_.run(slabs * tiles, [&](std::int64_t task) {
        Columns columns(joined_ * width);
        sum(in, tile_of(task), columns, sums + task * width);
      });
      threads_.run(1, [&](std::int64_t) {
        Columns columns(width);
        // Tiles that differ only in their positions follow each other.
        const std::int64_t down = divide_up(tiling_.positions, tiling_.tile_positions);
        for (std::int64_t i = 0; i < slabs * tiles; i += down) {
          const Tile tile = tile_of(i);
          Sums* total = sums + i * width;
          for (std::int64_t other = 1; other < down; ++other) {
            for (std::int64_t c = 0; c < tile.channels; ++c) total[c] += total[other * width + c];
          }
          gather(in, tile, total, columns, group_sums + i / tiles * groups,
                 in.call.scratch_at<Sums>(0));
        }
      });
    }
    const auto write_task = [&](std::int64_t task) {
      Columns columns(joined_ * width);
      write(in, tile_of(task), group_sums + task / tiles * groups, columns);
      writer_.finish();
    };
    threads_.run(slabs * tiles, write_task, true);
  }

  /// Calls `visit(group, first, end, mean, r)` for each group's channels in the tile. Groups count
  /// from the slab's first, and channels from the tile's.
  template <class Visit>
  void for_each_group(const Call& call, const Tile& tile, const Visit& visit) const {
    const std::int64_t size = tiling_.group_channels;
    const std::int64_t base = tile.sample * tiling_.groups + tile.channel / size;
    for (std::int64_t group = 0; group * size < tile.channels; ++group) {
      const double variance = call.get<float>(slots_.variance)[base + group];
      visit(group, group * size, std::min(tile.channels, (group + 1) * size),
            call.get<float>(slots_.mean)[base + group], 1 / std::sqrt(variance + slots_.epsilon));
    }
  }

  /// Sets A and B of each channel in the tile.
  void sum(const Inputs& in, const Tile& tile, Columns& columns, Sums* sums) const {
    float* means = columns[0];
    for_each_group(in.call, tile, [&](auto, auto first, auto end, float mean, double) {
      std::fill(means + first, means + end, mean);
    });
    if (!x_view_.channels_last) {
      for (std::int64_t c = 0; c < tile.channels; ++c) {
        sums[c] = kernels_.gradient_sums(in.x.at(tile.sample, tile.channel + c, tile.position),
                                         in.dy.at(tile.sample, tile.channel + c, tile.position),
                                         nullptr, tile.positions, means[c]);
      }
      return;
    }
    columns.repeat(tile.channels, joined_ * tile.channels);
    std::fill_n(sums, tile.channels, Sums{});
    for_each_stretch(tile, joined_, [&](auto position, auto rows, auto joined) {
      kernels_.column_gradient_sums({in.x.at(tile.sample, 0, position), joined * x_view_.pitch},
                                    {in.dy.at(tile.sample, 0, position), joined * dy_view_.pitch},
                                    {}, rows, joined * tile.channels, means, columns[1],
                                    columns[2]);
      for (std::int64_t first = 0; first < joined * tile.channels; first += tile.channels) {
        for (std::int64_t c = 0; c < tile.channels; ++c) {
          sums[c] += {columns[1][first + c], columns[2][first + c]};
        }
      }
    });
  }

  void load_scale(const Call& call, const Tile& tile, float* scale) const {
    load_parameter(writer_.blocks(), call.get<std::byte>(slots_.scale), parameter_type_,
                   tile.channel, tile.channels, 1, scale);
  }

  /// Adds the channels' sums to their groups' and to the parameters' gradients.
  void gather(const Inputs& in, const Tile& tile, const Sums* sums, Columns& columns,
              Sums* group_sums, Sums* parameters) const {
    float* scale = columns[0];
    load_scale(in.call, tile, scale);
    for_each_group(in.call, tile, [&](auto group, auto first, auto end, float, double r) {
      Sums total;
      for (std::int64_t c = first; c < end; ++c) {
        total += {scale[c] * sums[c].first, scale[c] * sums[c].second};
        parameters[tile.channel + c] += {sums[c].first, r * sums[c].second};
      }
      group_sums[group] += total;
    });
  }

  void write(const Inputs& in, const Tile& tile, const Sums* group_sums, Columns& k) const {
    // With supplied statistics dx is a multiple of dy, and a NaN in x must not reach it.
    const bool constant = slots_.supplied_statistics;
    float* scale = k[constant ? 2 : 1];
    load_scale(in.call, tile, scale);
    const auto count = static_cast<double>(tiling_.group_channels * tiling_.positions);
    for_each_group(in.call, tile, [&](auto group, auto first, auto end, float mean, double r) {
      const Sums sums = group_sums[group];
      for (std::int64_t c = first; c < end; ++c) scale[c] *= static_cast<float>(r);
      std::fill(k[0] + first, k[0] + end, constant ? 0 : mean);
      std::fill(k[3] + first, k[3] + end,
                constant ? 0 : static_cast<float>(-r * sums.first / count));
      if (!constant) {
        std::fill(k[2] + first, k[2] + end, static_cast<float>(-r * r * r * sums.second / count));
      }
    });
    k.repeat(tile.channels, joined_ * tile.channels);
    writer_.write(in.call, tiling_, tile, constant ? in.dy : in.x, constant ? nullptr : &in.dy, k,
                  joined_);
  }

  void write_parameters(const Call& call) const {
    const std::int64_t channels = tiling_.channels;
    const std::int64_t length = std::max<std::int64_t>(granule, (1 << 15) / batches_);
    threads_.run(divide_up(channels, length), [&](std::int64_t task) {
      Sums* total = call.scratch_at<Sums>(0);
      const std::int64_t end = std::min(channels, (task + 1) * length);
      for (std::int64_t batch = 1; batch < batches_; ++batch) {
        for (std::int64_t c = task * length; c < end; ++c) total[c] += total[batch * channels + c];
      }
      const auto put = [&](int slot, double Sums::* sum) {
        store_parameter(writer_.blocks(), call.get<std::byte>(slot), parameter_type_, task * length,
                        end, [&](std::int64_t c) { return total[c].*sum; });
      };
      put(slots_.diff_shift, &Sums::first);
      put(slots_.diff_scale, &Sums::second);
    });
  }

  const Threads& threads_;
  GroupNormBackwardSlots slots_;
  NormView x_view_;
  NormView dy_view_;
  NormTiling tiling_;
  DType type_;
  DType parameter_type_;
  NormKernels kernels_;
  NormWriter writer_;
  std::int64_t joined_ = 1;
  std::int64_t batches_ = 1;  // Rows of partial parameter gradients, at the start of scratch.
  std::size_t tile_sums_offset_ = 0;
  std::size_t group_sums_offset_ = 0;
};

}  // namespace

Answer plan_group_norm_backward(const Planner& planner, const GroupNormBackwardProblem& problem) {
  NormLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  return std::make_unique<GroupNormBackwardRoutine>(device_of(planner), problem, std::move(layout));
}

}  // namespace treadle::detail::cpu
