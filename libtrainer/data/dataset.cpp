#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include <trainer/dataset.hpp>
#include <trainer/detail/messages.hpp>

#include "internal/random.hpp"

namespace trainer {

Random::Random(std::uint64_t seed, std::uint64_t stream)
    : key_(internal::mix(internal::mix(seed, 0), stream)) {}

std::uint64_t Random::bits() { return internal::mix(key_, drawn_++); }

std::size_t Random::below(std::size_t count) {
  require(count != 0, "Random::below needs a count of at least 1");
  return bits() % count;
}

double Random::uniform() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

std::vector<std::size_t> Random::permutation(std::size_t count) {
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), std::size_t{0});
  for (std::size_t left = count; left > 1; --left)
    std::swap(order[left - 1], order[internal::mix(key_, drawn_++) % left]);
  return order;
}

UniformNoise Random::uniform_noise(double width, std::uint64_t count) {
  return {width, key_, std::exchange(drawn_, drawn_ + count)};
}

std::size_t Examples::start(const Epoch& epoch) {
  require(epoch.batch_size >= 1, "the batch size must be at least 1, not ", epoch.batch_size);
  if (!epoch.training) {
    order_.resize(size());
    std::iota(order_.begin(), order_.end(), std::size_t{0});
  } else if (!epoch_.training || epoch.seed != epoch_.seed || order_.size() != size()) {
    order_ = Random(epoch.seed).permutation(size());  // a GPU may be waiting for this
  }
  epoch_ = epoch;
  return (order_.size() + epoch.batch_size - 1) / epoch.batch_size;
}

std::span<const std::size_t> Examples::examples_of(std::size_t index) const {
  const auto batch_size = static_cast<std::size_t>(epoch_.batch_size);
  require(index < (order_.size() + batch_size - 1) / batch_size, "the epoch has no batch ", index,
          "; start() tells how many it has");
  const auto rest = std::span(order_).subspan(index * batch_size);
  return rest.first(std::min(batch_size, rest.size()));
}

Batch Examples::batch(std::size_t index) {
  Random noise(epoch_.seed, index + 1);
  return gather(examples_of(index), epoch_.training ? &noise : nullptr);
}

std::vector<std::size_t> Examples::largest_examples() const {
  require(!order_.empty(), "the data set is empty, or start() was not called");
  std::size_t longest = 0;
  int most = steps(0);
  for (std::size_t example = 1; example < order_.size(); ++example) {
    if (const int own = steps(example); own > most) most = own, longest = example;
  }
  std::vector<std::size_t> examples(std::min<std::size_t>(epoch_.batch_size, order_.size()));
  std::iota(examples.begin(), examples.end(), std::size_t{0});
  examples.back() = std::max(examples.back(), longest);
  return examples;
}

Batch Examples::largest() { return gather(largest_examples(), nullptr); }

}  // namespace trainer
