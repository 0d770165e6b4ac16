#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <trainer/data_options.hpp>
#include <trainer/vocabulary.hpp>

namespace trainer {

struct PlainText {
  std::string text;  ///< Valid UTF-8 without a byte-order mark; lines end in "\n".
  std::vector<std::string> warnings;
};

/// Reads a whole text file, in any encoding that DataOptions names, gzipped or not.
TRAINER_API PlainText read_text(const std::filesystem::path& file, const DataOptions& options = {});

/// Sentences whose words may have a tag each. Ids count in this file's own vocabularies.
struct TaggedText {
  Vocabulary words;
  Vocabulary tags;                       ///< Empty if the file is unlabelled.
  std::vector<std::int32_t> word_ids;    ///< All sentences, one after the other.
  std::vector<std::int32_t> tag_ids;     ///< Beside word_ids; empty if the file is unlabelled.
  std::vector<std::uint32_t> starts{0};  ///< Sentence i runs from starts[i] up to starts[i + 1].
  std::size_t skipped_rows = 0;          ///< Multiword ranges, empty nodes and document marks.
  std::vector<std::string> warnings;

  std::size_t sentences() const { return starts.size() - 1; }
  bool labelled() const { return !tag_ids.empty(); }
};

/// Reads CoNLL-U (FORM and UPOS), a column file (a word a line with its tag last, and an empty line after a
/// sentence) or, without labels, a sentence a line. `features` and `target` pick other columns.
TRAINER_API TaggedText read_tagged(const std::filesystem::path& file, const DataOptions& options = {},
                                   Labels labels = Labels::required);

}  // namespace trainer
