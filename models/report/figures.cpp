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

}  // namespace trainer::internal
