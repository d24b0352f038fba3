#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace treadle::onednn {

/// The plans of the last few shapes, for calls that bring their shape with them.
template <class Value>
class Recent {
 public:
  /// The value that `fits`, or else a new one from `make`. It stays valid until the next call.
  template <class Fits, class Make>
  const Value& find(const Fits& fits, const Make& make) {
    const auto found = std::ranges::find_if(values_, fits);
    if (found != values_.end()) return *found;
    Value made = make();
    if (values_.size() < capacity) return values_.emplace_back(std::move(made));
    return values_[replaced_++ % capacity] = std::move(made);
  }

 private:
  static constexpr std::size_t capacity = 16;
  std::vector<Value> values_;
  std::size_t replaced_ = 0;
};

}  // namespace treadle::onednn
