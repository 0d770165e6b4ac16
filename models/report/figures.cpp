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
  for (const Matches& counts : counts_) {
    if (counts.truths + counts.guesses == 0) continue;
    sum += counts.f1();
    ++labels;
  }
  return sum / labels;
}

Breakdown Confusion::by_class() const {
  Breakdown breakdown{"class"};
  for (std::size_t i = 0; i < labels_.size(); ++i) {
    const Matches& counts = counts_[i];
    if (counts.truths + counts.guesses == 0) continue;
    breakdown.rows.emplace_back(labels_[i], Metrics{{"precision", counts.precision()},
                                                    {"recall", counts.recall()},
                                                    {"f1", counts.f1()},
                                                    {"count", counts.truths}});
  }
  return breakdown;
}

void Figures::show(Confusion counted) {
  breakdowns = {counted.by_class()};
  confusion = std::move(counted);
}

}  // namespace trainer::internal
