#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include <trainer/ctc.hpp>
#include <trainer/detail/messages.hpp>

#include "internal/log_space.hpp"

namespace trainer {
namespace {

using internal::log_zero;

constexpr int blank = 0;

double log_add(double a, double b) { return internal::log_add(a, b, log_zero); }

Transcript decode_greedily(const std::vector<std::span<const float>>& steps) {
  Transcript labels;
  int previous = blank;
  for (const std::span<const float> scores : steps) {
    const int best = static_cast<int>(std::max_element(scores.begin(), scores.end()) - scores.begin());
    if (best != blank && best != previous) labels.push_back(best);
    previous = best;
  }
  return labels;
}

/// Prefix beam search. Prefixes form a tree, so a step's work doesn't grow with their length.
class BeamSearch {
 public:
  explicit BeamSearch(int width) : width_(width) {}

  /// Raw scores will do, since a softmax would shift all prefixes alike.
  void advance(std::span<const float> scores) {
    const int classes = static_cast<int>(scores.size());
    // Candidate b * classes + k is prefix b followed by label k, or for the blank, prefix b itself.
    candidates_.clear();
    for (const Prefix& prefix : beam_) {
      const int last = nodes_[prefix.node].label;
      const double total = prefix.total();
      candidates_.push_back(
          {prefix.node, blank, total + scores[blank], prefix.ending_in_label + scores[last]});
      for (int label = 1; label < classes; ++label) {
        const double before = label == last ? prefix.ending_in_blank : total;
        candidates_.push_back({prefix.node, label, log_zero, before + scores[label]});
      }
    }
    merge_equal_candidates(classes);

    ranking_.clear();
    for (int n = 0; n < std::ssize(candidates_); ++n) {
      if (const double total = candidates_[n].total(); total > log_zero) ranking_.emplace_back(-total, n);
    }
    if (ranking_.empty()) return;  // nothing but NaN or -infinity at this step
    const auto kept = ranking_.begin() + std::min<std::ptrdiff_t>(width_, std::ssize(ranking_));
    std::partial_sort(ranking_.begin(), kept, ranking_.end());
    beam_.clear();
    for (auto rank = ranking_.begin(); rank != kept; ++rank) {
      Prefix& prefix = beam_.emplace_back(candidates_[rank->second]);
      if (prefix.appended != blank) prefix.node = child(prefix.node, prefix.appended);
    }
  }

  Transcript best() const {
    Transcript labels;
    for (int node = beam_.front().node; node != 0; node = nodes_[node].parent)
      labels.push_back(nodes_[node].label);
    std::reverse(labels.begin(), labels.end());
    return labels;
  }

 private:
  struct Node {
    int parent;
    int label;
  };
  struct Prefix {
    int node;
    int appended;  ///< A candidate's label after `node`; it gets a node of its own only if it is kept.
    double ending_in_blank;
    double ending_in_label;

    double total() const { return log_add(ending_in_blank, ending_in_label); }
  };

  /// A prefix in the beam is also its parent's candidate, if the parent is in the beam too.
  void merge_equal_candidates(std::size_t classes) {
    std::map<int, std::size_t> places;
    for (std::size_t b = 0; b < beam_.size(); ++b) places[beam_[b].node] = b;
    for (const auto& [node, place] : places) {
      const auto parent = places.find(nodes_[node].parent);
      if (parent == places.end()) continue;
      double& own = candidates_[place * classes].ending_in_label;
      double& twin = candidates_[parent->second * classes + nodes_[node].label].ending_in_label;
      own = log_add(own, std::exchange(twin, log_zero));
    }
  }

  int child(int parent, int label) {
    const auto [entry, is_new] = children_.try_emplace({parent, label}, static_cast<int>(nodes_.size()));
    if (is_new) nodes_.push_back({parent, label});
    return entry->second;
  }

  int width_;
  std::vector<Node> nodes_{{-1, blank}};
  std::map<std::pair<int, int>, int> children_;
  std::vector<Prefix> beam_{{0, blank, 0, log_zero}};  ///< The best first.
  std::vector<Prefix> candidates_;
  std::vector<std::pair<double, int>> ranking_;
};

}  // namespace

std::vector<Transcript> ctc_decode(const Sequences& scores, int beam) {
  require_range("beam", beam, 1, 10000);
  const Shape& shape = scores.values.shape();
  require(
      shape.rank() == 3 && shape[2] != 0 && (!scores.lengths || scores.lengths.shape() == Shape{shape[1]}),
      "CTC decodes scores [steps, batch, classes] with lengths [batch], not ", shape, " with ",
      scores.lengths.shape());
  const std::span<const float> values = scores.values.values();
  std::vector<Transcript> transcripts;
  for (int b = 0; b < scores.batch(); ++b) {
    const int length = scores.lengths ? scores.lengths.values<std::int32_t>()[b] : scores.steps();
    require(length >= 0 && length <= scores.steps(), "the length ", length, " of sequence ", b,
            " must be from 0 to ", shape[0]);
    std::vector<std::span<const float>> steps(length);
    for (int t = 0; t < length; ++t) steps[t] = values.subspan((t * shape[1] + b) * shape[2], shape[2]);
    if (beam == 1) {
      transcripts.push_back(decode_greedily(steps));
      continue;
    }
    BeamSearch search(beam);
    for (const std::span<const float> step : steps) search.advance(step);
    transcripts.push_back(search.best());
  }
  return transcripts;
}

int edit_distance(std::span<const std::int32_t> truth, std::span<const std::int32_t> guess) {
  std::vector<int> row(guess.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const std::int32_t label : truth) {
    int diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const int matched = diagonal + (label == guess[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({matched, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

double label_error_rate(std::span<const Transcript> truths, std::span<const Transcript> guesses) {
  require(truths.size() == guesses.size(), "there are ", guesses.size(), " guesses for ", truths.size(),
          " transcripts");
  double errors = 0;
  double labels = 0;
  for (std::size_t n = 0; n < truths.size(); ++n) {
    errors += edit_distance(truths[n], guesses[n]);
    labels += static_cast<double>(truths[n].size());
  }
  return errors / std::max(labels, 1.0);
}

}  // namespace trainer
