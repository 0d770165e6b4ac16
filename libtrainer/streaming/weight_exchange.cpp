#include "weight_exchange.hpp"

#include <trainer/detail/messages.hpp>

namespace trainer::internal {

void WeightExchange::publish(std::size_t size, const std::function<void(float*)>& fill) {
  const std::lock_guard lock(writer_);
  const std::uint64_t current = newest_ % max_copies;
  const auto in_use = [&](std::uint64_t index) {
    return copies_[index].weights != nullptr && (index == current || copies_[index].readers != 0);
  };
  std::uint64_t index = 0;
  while (index < max_copies && in_use(index)) ++index;
  require<Error>(index != max_copies, "running predictors still read ", max_copies,
                 " earlier sets of weights; update again when some have returned");

  Copy& copy = copies_[index];
  if (copy.weights == nullptr) {
    constexpr std::size_t line = 64;
    std::size_t room = size * sizeof(float) + line;
    copy.memory = std::make_unique<float[]>(room / sizeof(float));
    void* start = copy.memory.get();
    copy.weights = static_cast<float*>(std::align(line, size * sizeof(float), start, room));
  }
  fill(copy.weights);
  const std::uint64_t replaced = newest_.exchange(index);
  copies_[current].readers += replaced - current;
}

}  // namespace trainer::internal
