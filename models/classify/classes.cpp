#include <algorithm>

#include <trainer/detail/messages.hpp>

#include "classify/classes.hpp"
#include "common/words.hpp"

namespace trainer::internal {

bool Classes::learn(const SequenceData& data, std::span<const std::int32_t> training,
                    const std::string& file) {
  constexpr int max_classes = 10'000;
  const std::vector<std::size_t> seen = count_ids(training, data.labels.size());
  std::vector<std::string> found;
  for (int id = 0; id < data.labels.size(); ++id) {
    if (seen[id] > 0) found.emplace_back(data.labels[id]);
  }
  std::ranges::sort(found);
  const bool are_new = std::ranges::any_of(found, [&](const auto& name) { return names.find(name) < 0; });
  if (are_new) names = Vocabulary(found);
  require<DataError>(names.size() >= 2 && names.size() <= max_classes, "classification needs 2 to ",
                     max_classes, " classes, and the training part of ", file, " has ", names.size(),
                     "; name their column with --target");
  counts.assign(names.size(), 0);
  for (const std::string& name : found)
    counts[names.find(name)] = static_cast<double>(seen[data.labels.find(name)]);
  return are_new;
}

std::vector<std::int32_t> Classes::translate(const SequenceData& data) const {
  return transformed(data.labels.words(), [&](const std::string& label) { return find_word(names, label); });
}

Metrics Classes::metrics(double loss, Confusion confusion, Figures* figures) const {
  const auto commonest = static_cast<int>(std::ranges::max_element(counts) - counts.begin());
  Metrics metrics{{"loss", loss},
                  {"accuracy", confusion.accuracy()},
                  {"f1", confusion.macro_f1()},
                  {"naive_accuracy", confusion.share(commonest)}};
  if (figures != nullptr) figures->show(std::move(confusion));
  return metrics;
}

}  // namespace trainer::internal
