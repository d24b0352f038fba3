#include "judge.hpp"

#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>

#include "core/element.hpp"
#include "core/fail.hpp"
#include "reference/reference.hpp"

namespace treadle::cli {
namespace {

using detail::text;
using detail::reference::Estimate;
using detail::reference::Job;

constexpr double wrong = std::numeric_limits<double>::infinity();

/// How much of the allowed error `got` uses: above 1, it is wrong. `round` rounds as the call does.
template <class Round>
double share_of_allowance(double got, Estimate expected, DType type, const Round& round) {
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  if (same(got, round(expected.value)) || std::isinf(expected.error)) return 0;
  if (expected.error == 0) return wrong;
  // The last step, like the others, overflows where f32 does, whichever way dst is rounded.
  if (type != DType::f64 && std::abs(expected.value) > std::numeric_limits<float>::max() &&
      same(got, round(std::copysign(wrong, expected.value)))) {
    return 0;
  }
  const double low = round(expected.value - expected.error);
  const double high = round(expected.value + expected.error);
  const bool in_range = same(got, low) || same(got, high) || (low <= got && got <= high);
  // Integers are rounded to nearest, and so get no last place on top of the error.
  if (is_integer(type) || !std::isfinite(got - expected.value)) return in_range ? 0 : wrong;
  const double allowed = expected.error + detail::reference::ulp(type, expected.value);
  const double share = std::abs(got - expected.value) / allowed;
  return in_range ? std::min(share, 1.0) : share;
}

class Findings {
 public:
  void note(double share) {
    for (double worst = worst_; share > worst && !worst_.compare_exchange_weak(worst, share);) {
    }
  }

  /// Keeps the failure that comes first in the tensors, whichever thread finds it.
  template <class Describe>
  void fail(int slot, std::int64_t index, const Describe& describe) {
    const std::lock_guard lock(mutex_);
    if (report_.wrong++ == 0 || std::pair(slot, index) < first_) {
      first_ = {slot, index};
      report_.failure = describe();
    }
  }

  Report report(std::int64_t elements) {
    report_.elements = elements;
    report_.worst = worst_;
    return report_;
  }

 private:
  std::atomic<double> worst_ = 0;
  std::mutex mutex_;
  Report report_;
  std::pair<int, std::int64_t> first_;
};

void compute(const detail::Operation& op, const Job& job) {
  std::visit([&](const auto& typed) { detail::reference::compute(typed, job); }, op);
}

void keep(const detail::Operation& op, Job job, Expected& kept) {
  std::vector<TensorDesc> layouts;
  layouts.reserve(job.arguments.size());
  for (const detail::Argument& argument : job.arguments) layouts.push_back(argument.desc);
  if (layouts == kept.layouts) return;
  kept = {};
  for (int slot = 0; slot < std::ssize(layouts); ++slot) {
    const bool is_written = job.arguments[slot].is_output() && job.has(slot);
    kept.outputs.emplace_back(is_written ? layouts[slot].elements() : 0);
  }
  job.sink = [&](int slot, const Dims&, std::int64_t index, Estimate expected) {
    kept.outputs[slot][index] = expected;
  };
  compute(op, job);
  kept.layouts = std::move(layouts);
}

/// Gives the job's sink what the reference would.
void replay(const Expected& kept, const Job& job) {
  Job walk = job;
  walk.sink = [&](int slot, const Dims& position, std::int64_t index, Estimate) {
    job.sink(slot, position, index, kept.outputs[slot][index]);
  };
  for (int slot = 0; slot < std::ssize(kept.outputs); ++slot) {
    if (!kept.outputs[slot].empty()) walk.fill(slot, [](const Dims&) { return Estimate{}; });
  }
}

}  // namespace

Report judge(const detail::Operation& op, const detail::Arguments& arguments, detail::Slots before,
             detail::Slots after, const detail::cpu::Threads& threads, Expected* kept) {
  Findings findings;
  const auto take = [&](int slot, const Dims& position) {
    const TensorDesc& desc = arguments[slot].desc;
    const std::int64_t offset = desc.offset(position) * size_of(desc.dtype());
    std::byte* element = static_cast<std::byte*>(after[slot]) + offset;
    const auto value = detail::read<double>(element, desc.dtype());
    std::memcpy(element, static_cast<std::byte*>(before[slot]) + offset, size_of(desc.dtype()));
    return value;
  };

  const auto compare = [&](int slot, const Dims& position, std::int64_t index, Estimate expected) {
    const DType type = arguments[slot].desc.dtype();
    const auto round = [&](double value) {
      std::byte rounded[sizeof(double)];
      detail::reference::store(op, before, index, value, type, rounded);
      return detail::read<double>(rounded, type);
    };
    const double got = take(slot, position);
    const double share = share_of_allowance(got, expected, type, round);
    findings.note(share);
    if (share <= 1) return;
    findings.fail(slot, index, [&] {
      return text("{} at {} is {:.9g}; it must be {:.9g}, within {:.3g} and its rounding",
                  arguments[slot].label(), to_string(position), got, expected.value,
                  expected.error);
    });
  };
  const Job job{arguments, before, threads, compare};
  if (kept == nullptr) {
    compute(op, job);
  } else {
    keep(op, job, *kept);
    replay(*kept, job);
  }

  std::int64_t elements = 0;
  for (int slot = 0; slot < std::ssize(arguments); ++slot) {
    if (!arguments[slot].is_output() || after[slot] == nullptr) continue;
    const TensorDesc& desc = arguments[slot].desc;
    elements += desc.elements();
    detail::reference::for_each_padding(desc, [&](const Dims& position) {
      const double got = take(slot, position);
      if (got == 0 && !std::signbit(got)) return;
      findings.fail(slot, desc.elements(), [&] {
        return text("{}'s padding at {} is {}; it must be 0", arguments[slot].label(),
                    to_string(position), got);
      });
    });
  }
  return findings.report(elements);
}

}  // namespace treadle::cli
