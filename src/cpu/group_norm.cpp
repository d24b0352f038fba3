#include <cmath>

#include "core/element.hpp"
#include "cpu/norm_tiles.hpp"

namespace treadle::detail::cpu {
namespace {

/// A group's mean, and the reciprocal of its deviation.
struct GroupStatistics {
  double mean;
  double scale;
};

class GroupNormRoutine final : public Routine {
 public:
  GroupNormRoutine(const CpuDevice& device, const GroupNormProblem& problem, NormLayout layout)
      : threads_(device.threads),
        slots_(problem),
        view_(layout.src),
        tiling_(problem, view_, problem.desc(problem.src).dtype()),
        type_(problem.desc(problem.src).dtype()),
        parameter_type_(problem.desc(problem.scale).dtype()),
        kernels_(norm_kernels(device.target, type_)),
        writer_(device, kernels_, std::move(layout), false,
                device.should_stream(bytes_moved(problem.tensors))) {
    if (view_.channels_last && view_.pitch == problem.channels) {
      joined_ = rows_to_join(problem.channels, tiling_.tile_positions);
    }
    if (tiling_.tiles > 1) {
      const std::size_t groups = tiling_.wave * tiling_.slab_groups();
      reserve(groups * tiling_.tiles * sizeof(Sums));
      statistics_offset_ = reserve(groups * sizeof(GroupStatistics));
    }
  }

  void run(const Call& call) const override {
    const NormInput x{call.get<std::byte>(slots_.src), view_, size_of(type_)};
    if (tiling_.tiles == 1) return run_whole_slabs(call, x);
    for (std::int64_t first = 0; first < tiling_.slabs; first += tiling_.wave) {
      run_wave(call, x, first, std::min(tiling_.wave, tiling_.slabs - first));
    }
  }

 private:
  void run_whole_slabs(const Call& call, const NormInput& x) const {
    threads_.run(tiling_.tasks(), [&](std::int64_t task) {
      Columns columns(joined_ * tiling_.slab_channels);
      std::vector<Sums> sums(tiling_.slab_groups());
      std::vector<GroupStatistics> statistics(sums.size());
      tiling_.for_each_slab(task, [&](std::int64_t, const Tile& slab) {
        if (!slots_.supplied_statistics) sum(x, slab, columns, sums.data());
        for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
          statistics[i] = finish(call, x, slab, i, sums[i]);
        }
        write(call, x, slab, statistics.data(), columns);
      });
      writer_.finish();
    });
  }

  void run_wave(const Call& call, const NormInput& x, std::int64_t first,
                std::int64_t slabs) const {
    const std::int64_t tiles = tiling_.tiles;
    const std::int64_t groups = tiling_.slab_groups();
    auto* sums = call.scratch_at<Sums>(0);
    auto* statistics = call.scratch_at<GroupStatistics>(statistics_offset_);
    const auto tile_of = [&](std::int64_t i) { return tiling_.tile(first + i / tiles, i % tiles); };

    if (!slots_.supplied_statistics) {
      threads_.run(slabs * tiles, [&](std::int64_t task) {
        Columns columns(joined_ * tiling_.tile_channels);
        sum(x, tile_of(task), columns, sums + task * groups);
      });
    }
    threads_.run(1, [&](std::int64_t) {
      for (std::int64_t i = 0; i < slabs * groups; ++i) {
        Sums total;
        for (std::int64_t tile = 0; tile < tiles && !slots_.supplied_statistics; ++tile) {
          total += sums[(i / groups * tiles + tile) * groups + i % groups];
        }
        statistics[i] = finish(call, x, tiling_.slab(first + i / groups), i % groups, total);
      }
    });
    const auto write_task = [&](std::int64_t task) {
      Columns columns(joined_ * tiling_.tile_channels);
      write(call, x, tile_of(task), statistics + task / tiles * groups, columns);
      writer_.finish();
    };
    threads_.run(slabs * tiles, write_task, true);
  }

  /// A group's sums are taken about its first element, so that a constant group gives exact zeros.
  double pivot(const NormInput& x, std::int64_t sample, std::int64_t channel) const {
    return read<float>(x.at(sample, channel - channel % tiling_.group_channels, 0), type_);
  }

  /// Sets the sums of each group in the tile.
  void sum(const NormInput& x, const Tile& tile, Columns& columns, Sums* sums) const {
    std::fill_n(sums, tiling_.slab_groups(), Sums{});
    if (!view_.channels_last) {
      const double about = pivot(x, tile.sample, tile.channel);
      const std::int64_t joined = tile.positions == view_.pitch ? tile.channels : 1;
      for (std::int64_t c = tile.channel; c < tile.channel + tile.channels; c += joined) {
        *sums +=
            kernels_.moments(x.at(tile.sample, c, tile.position), joined * tile.positions, about);
      }
      return;
    }
    const std::int64_t size = tiling_.group_channels;
    for_each_stretch(tile, joined_, [&](auto position, auto rows, auto joined) {
      kernels_.column_moments({x.at(tile.sample, 0, position), joined * view_.pitch}, rows,
                              joined * tile.channels, columns[0], columns[1], columns[2]);
      for (std::int64_t group = 0; group < tiling_.groups; ++group) {
        const double group_pivot = pivot(x, tile.sample, group * size);
        Sums total;
        for (std::int64_t row = 0; row < joined; ++row) {
          const std::int64_t first = row * tile.channels + group * size;
          for (std::int64_t i = first; i < first + size; ++i) {
            total += about(group_pivot, columns[0][i], static_cast<double>(rows),
                           {columns[1][i], columns[2][i]});
          }
        }
        sums[group] += total;
      }
    });
  }

  /// For data whose squares leave f32's range.
  Sums sum_in_double(const NormInput& x, std::int64_t sample, std::int64_t channel,
                     double about) const {
    Sums sums;
    for (std::int64_t position = 0; position < tiling_.positions; ++position) {
      for (std::int64_t c = channel; c < channel + tiling_.group_channels; ++c) {
        const double d = read<double>(x.at(sample, c, position), type_) - about;
        sums += {d, d * d};
      }
    }
    return sums;
  }

  /// The statistics of the slab's group number `i`; they go to the caller too.
  GroupStatistics finish(const Call& call, const NormInput& x, const Tile& slab, std::int64_t i,
                         Sums sums) const {
    const std::int64_t channel = slab.channel + i * tiling_.group_channels;
    const std::int64_t index = slab.sample * tiling_.groups + channel / tiling_.group_channels;
    auto* means = call.get<float>(slots_.mean);
    auto* variances = call.get<float>(slots_.variance);
    const double epsilon = slots_.epsilon;
    if (slots_.supplied_statistics)
      return {means[index], 1 / std::sqrt(variances[index] + epsilon)};

    const auto count = static_cast<double>(tiling_.group_channels * tiling_.positions);
    const auto variance_of = [&](Sums s) {
      return std::max((s.second - s.first * s.first / count) / count, 0.0);
    };
    const double about = pivot(x, slab.sample, channel);
    double variance = variance_of(sums);
    if (!std::isfinite(sums.second)) {
      sums = sum_in_double(x, slab.sample, channel, about);
      variance = variance_of(sums);
    }
    const double mean = about + sums.first / count;
    if (means != nullptr) means[index] = static_cast<float>(mean);
    if (variances != nullptr) variances[index] = static_cast<float>(variance);
    return {mean, 1 / std::sqrt(variance + epsilon)};
  }

  /// `statistics` are those of the tile's slab.
  void write(const Call& call, const NormInput& x, const Tile& tile,
             const GroupStatistics* statistics, Columns& k) const {
    float* scale = k[2];
    float* shift = k[3];
    load_parameter(writer_.blocks(), call.get<std::byte>(slots_.scale), parameter_type_,
                   tile.channel, tile.channels, 1, scale);
    load_parameter(writer_.blocks(), call.get<std::byte>(slots_.shift), parameter_type_,
                   tile.channel, tile.channels, 0, shift);
    for (std::int64_t first = 0; first < tile.channels; first += tiling_.group_channels) {
      const GroupStatistics group = *statistics++;
      // What the mean loses as a float goes into the shift.
      const auto centre = static_cast<float>(group.mean);
      const auto rest = static_cast<float>(std::isfinite(centre) ? group.mean - centre : 0);
      const auto factor = static_cast<float>(group.scale);
      const std::int64_t end = std::min(tile.channels, first + tiling_.group_channels);
      for (std::int64_t c = first; c < end; ++c) {
        k[0][c] = centre;
        scale[c] *= factor;
        shift[c] -= rest == 0 ? 0 : rest * scale[c];
      }
    }
    k.repeat(tile.channels, joined_ * tile.channels);
    writer_.write(call, tiling_, tile, x, nullptr, k, joined_);
  }

  const Threads& threads_;
  GroupNormSlots slots_;
  NormView view_;
  NormTiling tiling_;
  DType type_;
  DType parameter_type_;
  NormKernels kernels_;
  NormWriter writer_;
  std::int64_t joined_ = 1;
  std::size_t statistics_offset_ = 0;
};

}  // namespace

Answer plan_group_norm(const Planner& planner, const GroupNormProblem& problem) {
  NormLayout layout = problem.layout();
  if (layout.obstacle != nullptr) return layout.obstacle;
  return std::make_unique<GroupNormRoutine>(device_of(planner), problem, std::move(layout));
}

}  // namespace treadle::detail::cpu
