#include "dice.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "benchdnn/values.hpp"

namespace treadle::cli {

std::int64_t Dice::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(random_at(key_, draws_++) % (high - low + 1));
}

std::int64_t Dice::pick(std::initializer_list<std::int64_t> values) {
  return values.begin()[below(std::ssize(values))];
}

std::string Dice::word(std::string_view words) {
  const benchdnn::Items items = benchdnn::split(words, ' ');
  return std::string(items[below(std::ssize(items))]);
}

std::vector<int> Dice::permutation(int count) {
  std::vector<int> order(count);
  for (int i = 0; i < count; ++i) {
    order[i] = i;
    std::swap(order[i], order[below(i + 1)]);
  }
  return order;
}

std::int64_t Dice::near_an_edge(std::int64_t least, std::int64_t most) {
  const std::int64_t any = between(least, std::min(2 * least, most));
  if (one_in(4)) return any;
  const std::int64_t unit = std::max<std::int64_t>(least >> below(4), 1);
  return std::clamp<std::int64_t>(any / unit * unit + pick({0, 0, 0, -1, 1}), 1, most);
}

std::int64_t Dice::size(std::int64_t most) {
  most = std::max<std::int64_t>(most, 1);
  return near_an_edge(std::int64_t{1} << below(std::bit_width<std::uint64_t>(most)), most);
}

Dims Dice::shape(int rank, std::int64_t elements) {
  Dims dims = std::vector<std::int64_t>(rank);
  int left = rank;
  for (const int axis : permutation(rank)) {
    elements = std::max<std::int64_t>(elements, 1);
    const auto bits = static_cast<int>(std::bit_width<std::uint64_t>(elements));
    // An axis takes up to twice its even share of the bits, and the last one all that remain.
    const int power =
        left == 1 ? std::max(bits - 1 - below(2), 0) : below((2 * bits - 1) / left + 1);
    dims[axis] = near_an_edge(std::int64_t{1} << power, elements);
    elements /= dims[axis];
    --left;
  }
  return dims;
}

std::int64_t Dice::divisor_of(std::int64_t number) {
  std::vector<std::int64_t> divisors{1, std::max<std::int64_t>(number, 1)};
  for (std::int64_t i = 2; i * i <= number; ++i) {
    if (number % i == 0) divisors.insert(divisors.end(), {i, number / i});
  }
  return divisors[below(std::ssize(divisors))];
}

}  // namespace treadle::cli
