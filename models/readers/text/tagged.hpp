#pragma once

#include <cstddef>

#include "text/text_file.hpp"

namespace trainer::internal {

/// What the first lines of a file of words say about it.
struct WordLayout {
  char delimiter = '\t';
  std::size_t columns = 1;
  bool conllu = false;
  bool has_word_column = false;     ///< The column for words holds mostly single words, not numbers or texts.
  bool regular = false;             ///< Nearly all lines have that many columns.
  std::size_t sentence_breaks = 0;  ///< Empty lines between lines of words.
  std::size_t lines = 0;            ///< Lines of words that were looked at.
};

/// Leaves the file rewound.
WordLayout sniff_words(TextFile& file, const DataOptions& options);

}  // namespace trainer::internal
