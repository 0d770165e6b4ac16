#include <trainer/word_vectors.hpp>

#include "text/numbers.hpp"
#include "text/strings.hpp"
#include "text/text_file.hpp"

namespace trainer {

using namespace internal;

WordVectors read_word_vectors(const std::filesystem::path& file, const DataOptions& options,
                              const Vocabulary* wanted) {
  // Words stand by frequency, so a quarter of the limit has those that matter: 200,000 of 300 numbers each.
  const bool is_huge = InputFile(file).size() > data_limits::file_bytes;
  TextFile input(file, {.encoding = options.encoding}, data_limits::file_bytes / (is_huge ? 4 : 1));
  WordVectors vectors;
  std::vector<std::string_view> fields;
  std::size_t size = 0, size_line = 0, listed = 0, numeric = 0, repeated = 0;
  std::optional<std::int64_t> announced;
  for (std::string_view line; input.read_line(line);) {
    if (trim(line).empty() || line.starts_with("```")) continue;
    if (size == 0) {
      size_line = input.line_number();
      split(line, ' ', fields);
      // word2vec begins with the number of words and their size.
      const auto stated =
          fields.size() == 2 && parse_digits(fields[0]) ? parse_digits(fields[1]) : std::nullopt;
      if (stated) size = *stated;
      while (!stated && size + 1 < fields.size() && parse_plain(fields[fields.size() - 1 - size])) ++size;
      if (size == 0 || size >= data_limits::columns) {
        input.fail(quote(line),
                   " is not a word followed by 1 to 65535 numbers. Use the text form of GloVe or word2vec.");
      }
      if (wanted == nullptr) vectors.values.reserve(std::min(input.lines() * size, input.bytes() / 2));
      if (stated) {
        announced = parse_digits(fields[0]);
        continue;
      }
    }
    ++listed;
    split(line, ' ', fields);
    // Some published files have a no-break space as a word, and words with spaces in them.
    if (fields.size() == size && !is_blank(line[0]) && trim(line).data() != line.data()) continue;
    const bool has_spare_number = fields.size() > size + 1 && parse_plain(fields[fields.size() - size - 1]) &&
                                  parse_plain(fields[1]) && fields[1].find('.') != std::string_view::npos;
    if (fields.size() <= size || has_spare_number) {
      input.fail("the word has ", counted(fields.size() - 1, "number"), " where line ", size_line,
                 " calls for ", size, ". One of the two is damaged, or the file is cut off.");
    }
    const std::size_t first = fields.size() - size;
    const std::string_view word = trim(line.substr(0, fields[first].data() - line.data()));
    numeric += parse_plain(word).has_value() && !parse_digits(word);
    if (wanted != nullptr && wanted->find(word) == Vocabulary::absent) continue;
    if (const int known = vectors.words.size(); vectors.words.add(word) < known) {
      ++repeated;
      continue;
    }
    for (std::size_t i = first; i < fields.size(); ++i) {
      const auto value = parse_plain(fields[i]);
      if (!value) input.fail(quote(fields[i]), " is not a finite number. Mend or remove the line.");
      vectors.values.push_back(static_cast<float>(*value));
    }
  }
  if (listed == 0) input.refuse("there are no word vectors in the file.");
  // Codes such as 401.9 can be words, so this is no error.
  if (numeric * 2 > listed)
    input.warn(0, "most lines start with a number, which is taken for the word. Are the words missing?");
  if (input.is_cut()) {
    input.warn(0, "the file holds more than 2 GiB, so only its first ", counted(listed, "word"),
               " are read.");
  } else if (announced && static_cast<std::size_t>(*announced) != listed) {
    input.warn(1, "the file announces ", counted(*announced, "word"), " but holds ", listed, ".");
  }
  if (repeated > 0) input.warn(0, counted(repeated, "line"), " repeat a word, which keeps its first vector.");
  vectors.size = static_cast<int>(size);
  vectors.warnings = input.warnings();
  return vectors;
}

}  // namespace trainer
