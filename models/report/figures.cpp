#include <utility>

#include "report/figures.hpp"

namespace trainer::internal {

Confusion::Confusion(std::vector<std::string> labels)
    : labels_(std::move(labels)), counts_(labels_.size()), cells_(labels_.empty() ? 0 : shown * shown) {}

void Confusion::add(int truth, int guess) {
  ++all_.truths;
  ++counts_.at(guess).guesses;
  if (truth < 0) return;
  ++counts_.at(truth).truths;
  if (truth < shown && guess < shown) ++cells_[truth * shown + guess];
  if (truth != guess) return;
  ++counts_[truth].right;
  ++all_.right;
}

double Confusion::accuracy() const { return static_cast<double>(all_.right) / all_.truths; }

double Confusion::macro_f1() const {
  double sum = 0;
  double labels = 0;
  for (const Counts& counts : counts_) {
    if (counts.truths + counts.guesses == 0) continue;
    sum += 2.0 * counts.right / (counts.truths + counts.guesses);
    ++labels;
  }
  return sum / labels;
}

Breakdown Confusion::by_class() const {
  const auto share_of = [](std::int64_t part, std::int64_t all) {
    return all > 0 ? static_cast<double>(part) / all : 0;
  };
  Breakdown breakdown{"class"};
  for (std::size_t i = 0; i < labels_.size(); ++i) {
    const auto [truths, guesses, right] = counts_[i];
    if (truths + guesses == 0) continue;
    breakdown.rows.emplace_back(labels_[i], Metrics{{"precision", share_of(right, guesses)},
                                                    {"recall", share_of(right, truths)},
                                                    {"f1", share_of(2 * right, truths + guesses)},
                                                    {"count", truths}});
  }
  return breakdown;
}

void Figures::show(Confusion counted) {
  breakdowns = {counted.by_class()};
  confusion = std::move(counted);
}

}  // namespace trainer::internal
