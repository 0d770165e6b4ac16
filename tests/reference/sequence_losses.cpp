#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/operations.hpp"

namespace reference {
namespace {

constexpr double never = -std::numeric_limits<double>::infinity();
using Table = std::vector<std::vector<double>>;

double log_add(double a, double b) {
  return std::min(a, b) == never ? std::max(a, b) : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

struct Move {
  int from;
  int to;
  double weight;
};

/// Sums over all paths through states, from logarithms of weights.
struct Paths {
  Paths(const Table& emissions, const std::vector<double>& start, const std::vector<Move>& moves,
        const std::vector<double>& end)
      : before(emissions.size(), std::vector(start.size(), never)), after(before) {
    const std::size_t last = emissions.size() - 1;
    before[0] = start;
    after[last] = end;
    for (std::size_t t = 1; t <= last; ++t) {
      const std::size_t back = last - t;
      for (const auto& [from, to, weight] : moves) {
        before[t][to] = log_add(before[t][to], before[t - 1][from] + emissions[t - 1][from] + weight);
        after[back][from] =
            log_add(after[back][from], weight + emissions[back + 1][to] + after[back + 1][to]);
      }
    }
    for (std::size_t s = 0; s < start.size(); ++s)
      total = log_add(total, start[s] + emissions[0][s] + after[0][s]);
  }

  Table before;  ///< [step][state], without that step's emission
  Table after;
  double total = never;
};

/// Viterbi's algorithm, keeping each candidate's whole path.
std::vector<int> best_path(const Arrays& given, int sequence, int length) {
  const Array& scores = get(given, "input");
  const int tags = scores.width();
  const Array allowed = get_or(given, "allowed", {tags + 1, tags}, 1);
  struct Candidate {
    double score;
    std::vector<int> path;
  };
  std::vector<Candidate> candidates{{0, {}}};
  for (int t = 0; t < length; ++t) {
    std::vector<Candidate> next;
    for (int to = 0; to < tags; ++to) {
      Candidate best{never, {}};
      for (const auto& [score, path] : candidates) {
        const double move =
            t == 0 ? get(given, "start").values[to] : get(given, "transitions").row(path.back())[to];
        if (allowed.row(t == 0 ? tags : path.back())[to] != 0 && score + move > best.score)
          best = {score + move, path};
      }
      best.score += scores.at(t, sequence)[to] + (t == length - 1 ? get(given, "end").values[to] : 0);
      best.path.push_back(to);
      next.push_back(best);
    }
    candidates = next;
  }
  const auto worse = [](const Candidate& a, const Candidate& b) { return a.score < b.score; };
  return std::max_element(candidates.begin(), candidates.end(), worse)->path;
}

}  // namespace

Arrays ctc(const Arrays& given) {
  const Array& scores = get(given, "input");
  const std::vector<int> lengths = lengths_of(given);
  const std::vector<int> counts = lengths_of(given, "target");
  Array terms({1, scores.shape[1], 3});
  Array gradient(scores.shape);
  for (int b = 0; b < scores.shape[1]; ++b) {
    if (lengths[b] == 0) continue;
    const int states = 2 * counts[b] + 1;
    std::vector<int> labels(states);
    std::vector<Move> moves;
    std::vector<double> start(states, never);
    for (int s = 0; s < states; ++s) {
      if (s % 2 == 1) labels[s] = static_cast<int>(*get(given, "target").at(s / 2, b));
      if (s < 2) start[s] = 0;
      moves.push_back({s, s, 0});
      if (s >= 1) moves.push_back({s - 1, s, 0});
      if (s >= 2 && labels[s] != labels[s - 2]) moves.push_back({s - 2, s, 0});
    }
    std::vector<double> normalizers(lengths[b], never);
    Table emissions(lengths[b]);
    for (int t = 0; t < lengths[b]; ++t) {
      for (int k = 0; k < scores.width(); ++k) normalizers[t] = log_add(normalizers[t], scores.at(t, b)[k]);
      for (const int label : labels) emissions[t].push_back(scores.at(t, b)[label] - normalizers[t]);
    }

    const Paths paths(emissions, start, moves, {start.rbegin(), start.rend()});
    if (paths.total == never) continue;
    terms.at(0, b)[0] = -paths.total;
    terms.at(0, b)[1] = std::max(counts[b], 1);
    for (int t = 0; t < lengths[b]; ++t) {
      for (int k = 0; k < scores.width(); ++k)
        gradient.at(t, b)[k] = std::exp(scores.at(t, b)[k] - normalizers[t]);
      for (int s = 0; s < states; ++s) {
        gradient.at(t, b)[labels[s]] -=
            std::exp(paths.before[t][s] + emissions[t][s] + paths.after[t][s] - paths.total);
      }
    }
  }
  return {{"terms", terms}, {"d_input", gradient}};
}

Arrays crf(const Arrays& given) {
  const Array& scores = get(given, "input");
  const std::vector<int> lengths = lengths_of(given);
  const int tags = scores.width();
  std::vector<Move> moves(get(given, "transitions").values.size());
  for (int n = 0; n < tags * tags; ++n) moves[n] = {n / tags, n % tags, get(given, "transitions").values[n]};

  Array terms({1, scores.shape[1], 3});
  Array best(scores.shape);
  Array d_scores(scores.shape);
  Array d_transitions({tags, tags});
  Array d_start({tags});
  Array d_end({tags});
  for (int b = 0; b < scores.shape[1]; ++b) {
    if (lengths[b] == 0) continue;
    const auto label = [&](int t) { return static_cast<int>(*get(given, "target").at(t, b)); };
    const std::vector<int> path = best_path(given, b, lengths[b]);
    for (int t = 0; t < lengths[b]; ++t) {
      best.at(t, b)[path[t]] = 1;
      terms.at(0, b)[1] += label(t) >= 0 ? 1 : 0;
      terms.at(0, b)[2] += label(t) == path[t] ? 1 : 0;
    }

    for (const int sign : {1, -1}) {  // all paths, less those that agree with the labels
      Table emissions;
      for (int t = 0; t < lengths[b]; ++t) {
        emissions.emplace_back(scores.at(t, b), scores.at(t, b) + tags);
        for (int k = 0; k < tags && sign < 0 && label(t) >= 0; ++k)
          emissions[t][k] += k == label(t) ? 0 : never;
      }
      const Paths paths(emissions, get(given, "start").values, moves, get(given, "end").values);
      terms.at(0, b)[0] += sign * paths.total;
      for (int t = 0; t < lengths[b]; ++t) {
        const auto share = [&](int tag, double rest) {
          return sign * std::exp(paths.before[t][tag] + emissions[t][tag] + rest - paths.total);
        };
        for (int k = 0; k < tags; ++k) {
          d_scores.at(t, b)[k] += share(k, paths.after[t][k]);
          if (t == 0) d_start.values[k] += share(k, paths.after[t][k]);
          if (t + 1 == lengths[b]) d_end.values[k] += share(k, paths.after[t][k]);
        }
        if (t + 1 == lengths[b]) break;
        for (const auto& [from, to, weight] : moves) {
          d_transitions.row(from)[to] += share(from, weight + emissions[t + 1][to] + paths.after[t + 1][to]);
        }
      }
    }
  }
  return {{"terms", terms},     {"best", best},  {"d_input", d_scores}, {"d_transitions", d_transitions},
          {"d_start", d_start}, {"d_end", d_end}};
}

}  // namespace reference
