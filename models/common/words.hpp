#pragma once

#include <string_view>

#include <trainer/model.hpp>
#include <trainer/task_options.hpp>
#include <trainer/word_vectors.hpp>

namespace trainer::internal {

/// The word's id, or else that of its lower-case form (Latin-1 letters only), or else Vocabulary::absent.
int find_word(const Vocabulary& words, std::string_view word);

/// Reads the file of --vectors, and refuses an --embedding of another width. Empty without that option.
WordVectors read_vectors(const Settings& settings);
/// Adds the file's first words, which are its most frequent, so that prediction knows more than training saw.
void add_common_words(const WordVectors& vectors, Vocabulary& words);
/// Copies the vector of each word i that has one into row `first_row` + i of the embedding.
void copy_vectors(const WordVectors& vectors, const Vocabulary& words, int first_row, const Layer& embedding,
                  const Context& context);

}  // namespace trainer::internal
