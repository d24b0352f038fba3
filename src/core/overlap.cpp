#include "core/overlap.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace treadle::detail {
namespace {

// Sums of two tensors' spans can pass 2^63.
__extension__ using Wide = __int128;

/// Decides whether sum(stride * k) = target has a solution with each k in its range.
class Equation {
 public:
  explicit Equation(std::int64_t target) : target_(target) {}

  void add(std::int64_t stride, std::int64_t low, std::int64_t high) {
    if (low == high || stride == 0) {
      target_ -= Wide{stride} * low;
      return;
    }
    // Shift the range to start at 0, and make the stride positive.
    target_ -= Wide{stride} * (stride > 0 ? low : high);
    terms_[count_++] = {.stride = std::abs(stride), .most = Wide{high} - low};
  }

  bool solvable() {
    std::sort(terms_.begin(), terms_.begin() + count_,
              [](const Term& a, const Term& b) { return a.stride < b.stride; });
    // A stride that the finer term reaches without a gap only extends that term's range.
    int merged = 0;
    for (int i = 0; i < count_; ++i) {
      Term* finer = merged > 0 ? &terms_[merged - 1] : nullptr;
      const Term term = terms_[i];
      if (finer != nullptr && term.stride % finer->stride == 0 &&
          term.stride / finer->stride <= finer->most + 1) {
        finer->most += term.stride / finer->stride * term.most;
      } else {
        terms_[merged++] = term;
      }
    }
    Wide reach = 0;
    std::int64_t divisor = 0;
    for (int i = 0; i < merged; ++i) {
      terms_[i].finer_reach = reach;
      reach += terms_[i].stride * terms_[i].most;
      terms_[i].divisor = divisor = std::gcd(divisor, terms_[i].stride);
    }
    return search(merged - 1, target_);
  }

 private:
  struct Term {
    std::int64_t stride = 0;
    Wide most = 0;
    Wide finer_reach = 0;      // The most that the terms before this one add up to.
    std::int64_t divisor = 0;  // Of this stride and all before it.
  };

  bool search(int last, Wide target) {
    if (last < 0 || target < 0) return target == 0;
    const Term& term = terms_[last];
    if (target % term.divisor != 0) return false;
    for (Wide k = std::min(term.most, target / term.stride);
         k >= 0 && target - k * term.stride <= term.finer_reach && budget_-- > 0; --k) {
      if (search(last - 1, target - k * term.stride)) return true;
    }
    return false;
  }

  std::array<Term, 2 * (max_rank + 1) + 1> terms_;
  int count_ = 0;
  int budget_ = 1024;
  Wide target_;
};

/// A tensor as strided axes, with its inner blocks, padding included, as one more.
struct Axes {
  explicit Axes(const TensorDesc& desc) : count(desc.rank() + 1) {
    std::copy(desc.strides().begin(), desc.strides().end(), strides.begin());
    const Dims padded = desc.padded_dims();
    std::copy(padded.begin(), padded.end(), sizes.begin());
    strides[desc.rank()] = sizes[desc.rank()] = 1;
    for (const Block& block : desc.blocks()) {
      sizes[block.axis] /= block.size;
      sizes[desc.rank()] *= block.size;
    }
  }

  int count;
  std::array<std::int64_t, max_rank + 1> sizes{};
  std::array<std::int64_t, max_rank + 1> strides{};
};

}  // namespace

bool overlaps_itself(const TensorDesc& desc) {
  if (desc.elements() == 0) return false;
  const Axes axes(desc);
  // Two elements first differ along some axis.
  for (int first = 0; first < axes.count; ++first) {
    if (axes.sizes[first] == 1) continue;
    Equation equation(0);
    equation.add(axes.strides[first], 1, axes.sizes[first] - 1);
    for (int i = first + 1; i < axes.count; ++i) {
      equation.add(axes.strides[i], 1 - axes.sizes[i], axes.sizes[i] - 1);
    }
    if (equation.solvable()) return true;
  }
  return false;
}

bool overlap(const TensorDesc& a, const TensorDesc& b, std::int64_t distance) {
  Equation equation(distance);
  const auto add = [&](const TensorDesc& desc, int sign) {
    const Axes axes(desc);
    for (int i = 0; i < axes.count; ++i) {
      if (axes.sizes[i] == 1) continue;
      equation.add(axes.strides[i] * sign * size_of(desc.dtype()), 0, axes.sizes[i] - 1);
    }
  };
  add(a, 1);
  add(b, -1);
  equation.add(1, 1 - size_of(b.dtype()), size_of(a.dtype()) - 1);
  return equation.solvable();
}

}  // namespace treadle::detail
