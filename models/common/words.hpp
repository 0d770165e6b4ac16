#pragma once

#include <span>
#include <string_view>
#include <vector>

#include <trainer/detail/vectors.hpp>
#include <trainer/layers.hpp>
#include <trainer/model.hpp>
#include <trainer/task_options.hpp>
#include <trainer/word_vectors.hpp>

namespace trainer::internal {

/// The word's id, or else that of its lower-case form (Latin-1 letters only), or else Vocabulary::absent.
int find_word(const Vocabulary& words, std::string_view word);

/// The words of an embedding. Word i has row i + 1, and row 0 stands for all others.
class Words {
 public:
  Vocabulary known;

  int rows() const { return known.size() + 1; }
  int row(std::string_view word) const { return find_word(known, word) + 1; }

  /// Reads the file of --vectors, if there is one, and returns the embedding's default width. It adds the
  /// file's most frequent words after those of training, so that prediction knows more than training saw.
  int add_vectors(const Settings& settings, const Context& context, int usual_width);
  const Layer& add_embedding(Sequential& layers, const Settings& settings) const;
  /// Copies the vectors into the embedding, and forgets them.
  void initialise(const Layer& embedding, const Context& context);

 private:
  WordVectors vectors_;
};

/// By row, the chance that training hides a word which it sees that often.
std::vector<float> word_dropout(std::span<const double> counts, const Settings& settings);

}  // namespace trainer::internal
