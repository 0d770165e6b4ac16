#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <trainer/data_options.hpp>
#include <trainer/vocabulary.hpp>

namespace trainer {

struct WordVectors {
  Vocabulary words;
  int size = 0;               ///< Numbers a word.
  std::vector<float> values;  ///< [words, size]
  std::vector<std::string> warnings;
};

/// Reads the text forms of GloVe, word2vec and fastText: a word a line, then its numbers. With `wanted`,
/// keeps only those words. Of the options, only the encoding counts. A file past the limit of 2 GiB
/// gives its first words, with a warning.
TRAINER_API WordVectors read_word_vectors(const std::filesystem::path& file, const DataOptions& options = {},
                                          const Vocabulary* wanted = nullptr);

}  // namespace trainer
