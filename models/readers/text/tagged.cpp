#include "text/tagged.hpp"

#include <map>
#include <optional>

#include <trainer/error.hpp>
#include <trainer/text_data.hpp>

#include "table/json_lines.hpp"
#include "table/layout.hpp"
#include "text/strings.hpp"

namespace trainer::internal {

namespace {

using Fields = std::vector<std::string_view>;

constexpr std::string_view conllu_columns[] = {"id",    "form", "lemma",  "upos", "xpos",
                                               "feats", "head", "deprel", "deps", "misc"};

/// Where the cell in quotation marks that the text starts with ends; 0 if there is none.
std::size_t quoted_length(std::string_view text) {
  for (std::size_t at = 1; text.starts_with('"') && (at = text.find('"', at)) != std::string_view::npos;
       at += 2) {
    if (!text.substr(at + 1).starts_with('"')) return at + 1;
  }
  return 0;
}

/// Takes off the quotation marks that a CSV writer put around fields. Those of a file without quoting are
/// words or parts of words, so a cell never spans lines or blanks that delimit, as it may in a table.
void unquote(std::string_view line, char delimiter, Fields& fields, std::string& storage) {
  storage.clear();
  storage.reserve(line.size());  // so that views of it stay valid
  const bool is_csv = !is_blank(delimiter);
  if (is_csv) fields.clear();
  for (std::size_t end = 0;
       is_csv && end != std::string_view::npos && fields.size() <= data_limits::columns;) {
    line = trim(line);
    end = line.find(delimiter, quoted_length(line));
    fields.push_back(trim(line.substr(0, end)));
    line.remove_prefix(end + 1);
  }
  const auto is_quoted = [](std::string_view field) {
    return field.size() >= 2 && field.front() == '"' && field.back() == '"';
  };
  // R quotes all but numbers.
  const auto is_enclosed = [&](std::string_view field) { return is_quoted(field) || parse_digits(field); };
  const bool all_quoted = fields.size() > 1 && std::ranges::all_of(fields, is_enclosed);
  for (std::string_view& field : fields) {
    if (!is_quoted(field)) continue;
    const std::string_view inner = field.substr(1, field.size() - 2);
    if (!all_quoted && (is_csv ? inner.empty() : inner.find("\"\"") == std::string_view::npos)) continue;
    const std::size_t start = storage.size();
    for (std::size_t i = 0; i < inner.size(); ++i) {
      i += is_one_of(inner.substr(i, 2), {"\"\"", "\\\""});
      storage += inner[i];
    }
    field = std::string_view(storage).substr(start);
  }
}

/// Splits a line into its fields, which may point into `storage`; none if it is empty but for delimiters.
void split_words(std::string_view line, char delimiter, Fields& fields, std::string& storage) {
  split(line, delimiter, fields);
  if (line.find('"') != std::string_view::npos) unquote(line, delimiter, fields, storage);
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  // The delimiter itself may be a word, as in ",,O".
  if (!is_blank(delimiter) && fields.size() == 3 && fields[1].empty() && line[0] == delimiter)
    fields = {line.substr(0, 1), fields[2]};
}

bool is_word(std::string_view field) {
  return kind_of(field) == CellKind::text && field.find(' ') == std::string_view::npos;
}

bool is_word_with_tags(const Fields& fields) {
  if (fields.size() == std::size(conllu_columns) && parse_digits(fields[0]))
    return is_word(fields[1]) && is_word(fields[3]);
  return std::ranges::all_of(fields, is_word);
}

/// A word with a small number as its tag, or with its place in the sentence before it.
bool is_word_with_number(const Fields& fields) {
  if (fields.size() == 2) return fields[1].size() <= 2 && parse_digits(fields[1]) && is_word(fields[0]);
  return fields.size() > 2 && parse_digits(fields[0]) &&
         std::all_of(fields.begin() + 1, fields.end(), is_word);
}

/// Words may begin with '#' too, so a comment is also a line that doesn't fit the columns.
bool is_comment(std::string_view line, const Fields& fields, const WordLayout& layout) {
  if (line.starts_with("```") && fields.size() < layout.columns) return true;
  if (!line.starts_with('#')) return false;
  if (layout.conllu) return true;
  const bool is_prose = line.starts_with("# ") && trim(line).size() > 1;
  if (layout.delimiter == ' ') return is_prose && fields.size() != layout.columns;
  return is_prose && fields.size() == 1;
}

struct WordColumns {
  std::size_t word = 0, tag = 0;
  bool guessed = false;  ///< Neither the format, a header nor an option says which they are.
};

/// The columns that a line names, if it is a header. Of several columns of tags, the last counts.
std::optional<WordColumns> named_columns(const Fields& fields) {
  std::optional<std::size_t> word, tag;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (is_one_of(fields[i], {"word", "words", "token", "tokens", "form"})) word = i;
    if (is_one_of(fields[i], {"tag", "tags", "label", "labels", "pos", "upos", "ner", "ner_tags"})) tag = i;
  }
  return word && tag ? std::optional(WordColumns{*word, *tag}) : std::nullopt;
}

std::size_t pick_column(const std::vector<std::string>& option, std::string_view name, const Fields& names,
                        std::size_t columns) {
  if (option.size() == 1) {
    const std::size_t number = column_number(option[0]);
    if (number >= 1 && number <= columns) return number - 1;
    for (std::size_t i = 0; i < std::min(names.size(), columns); ++i) {
      if (lower(option[0]) == lower(names[i])) return i;
    }
  }
  throw InvalidArgument(concat("For tagging, ", name, " takes one column: a number from 1 to ", columns,
                               names.empty() ? "" : " or one of " + quote_list({names.begin(), names.end()}),
                               ", not ", quote_list(option), "."));
}

WordColumns pick_columns(const WordLayout& layout, Fields header, const DataOptions& options) {
  if (layout.conllu) header.assign(std::begin(conllu_columns), std::end(conllu_columns));
  const std::size_t last = layout.columns - 1;
  WordColumns picked = named_columns(header).value_or(WordColumns{0, last, last > 0});
  const bool word_given = !options.features.empty(), tag_given = !options.target.empty() && last > 0;
  if (word_given) picked.word = pick_column(options.features, "--features", header, layout.columns);
  if (tag_given) picked.tag = pick_column(options.target, "--target", header, layout.columns);
  picked.guessed &= !word_given && !tag_given;
  // Of two columns, naming one names the other.
  if (last == 1 && word_given != tag_given && picked.word == picked.tag)
    (word_given ? picked.tag : picked.word) ^= 1;
  return picked;
}

/// Refuses to train on columns that don't look like words and tags, unless an option has named them.
void check_guess(const TaggedText& text, std::size_t columns, TextFile& file, Labels labels) {
  const auto is_count = [&](std::int32_t id) { return parse_digits(text.words[id]).has_value(); };
  std::string doubt;
  if (columns > 2 && std::ranges::all_of(text.word_ids, is_count)) {
    doubt = concat("column 1 holds numbers such as ", quote(text.words[0]),
                   ", not words. Pass --features with the number of the words' column.");
  } else if (text.tags.size() >= 10 && text.tags.size() > 2 * text.words.size()) {
    doubt =
        concat("column 1 has ", counted(text.words.size(), "distinct value"), ", such as ",
               quote(text.words[0]), ", and column ", columns, " has ", text.tags.size(), ", such as ",
               quote(text.tags[0]), ", so the tags may stand before the words. If they do, pass --features ",
               columns, " --target 1; if not, --features 1.");
  } else if (columns > 2 && text.tags.size() == 1) {
    file.warn(0, "every tag in column ", columns, " is ", quote(text.tags[0]),
              ". If the tags are in another column, pass --target.");
  }
  if (doubt.empty()) return;
  if (labels == Labels::required) file.refuse(doubt);
  file.warn(0, doubt);
}

/// Case tells tags apart in some tag sets, so they are not merged as the classes of a table are.
void warn_of_stray_tags(const TaggedText& text, TextFile& file) {
  const std::vector<std::size_t> counts = count_ids(text.tag_ids, text.tags.size());
  std::map<std::string, int> first_spellings;
  for (int id = 0; id < text.tags.size(); ++id) {
    const int other = first_spellings.emplace(lower(text.tags[id]), id).first->second;
    if (std::min(counts[id], counts[other]) * 20 > std::max(counts[id], counts[other])) continue;
    file.warn(0, "the tags ", quote(text.tags[other]), " and ", quote(text.tags[id]),
              " differ only in case, and one is rare. They are kept apart.");
    return;
  }
}

void add_word(TaggedText& text, std::string_view word, const TextFile& file) {
  if (word.empty()) file.fail("the word is empty. Fill it in, or remove the line.");
  if (word.size() > data_limits::word_bytes) {
    file.fail("the word ", quote(word), " is longer than the limit of 4096 bytes.");
  }
  text.word_ids.push_back(text.words.add(word));
}

void end_sentence(TaggedText& text) {
  const auto words = static_cast<std::uint32_t>(text.word_ids.size());
  if (words > text.starts.back()) text.starts.push_back(words);
}

TaggedText read_sentences(TextFile& file) {
  TaggedText text;
  Fields words;
  for (std::string_view line; file.read_line(line); end_sentence(text)) {
    split(line, ' ', words);
    if (words[0].empty()) continue;
    if (words.size() > data_limits::columns)
      file.fail("the sentence has more than 65536 words. Break it up.");
    for (const std::string_view word : words) add_word(text, word, file);
  }
  return text;
}

TaggedText read_columns(TextFile& file, const WordLayout& layout, const DataOptions& options, Labels labels) {
  const bool has_tags = layout.columns > 1;
  std::optional<WordColumns> picked;
  TaggedText text;
  text.word_ids.reserve(file.lines());
  if (has_tags) text.tag_ids.reserve(file.lines());
  Fields fields;
  std::string storage;
  for (std::string_view line; file.read_line(line);) {
    split_words(line, layout.delimiter, fields, storage);
    if (fields.empty()) end_sentence(text);
    if (fields.empty() || is_comment(line, fields, layout)) continue;
    if (layout.conllu ? fields[0].find_first_of("-.") != std::string_view::npos : fields[0] == "-DOCSTART-") {
      ++text.skipped_rows;
      continue;
    }
    const bool fits = fields.size() == layout.columns;
    if (!fits && (picked || !options.header.value_or(false))) {
      file.fail(quote(trim(line)), " has ", counted(fields.size(), "column"), " where the other lines have ",
                layout.columns, picked ? ". Mend the line" : ". Remove the line if it is a title",
                ", or pass --delimiter or --format.");
    }
    if (!picked) {
      const bool is_header = options.header.value_or(named_columns(fields).has_value());
      if (is_header && !options.header) {
        file.warn(file.line_number(),
                  "this line is taken for a header. Pass --no-header if it is a word with its tag.");
      }
      picked = pick_columns(layout, is_header && fits ? fields : Fields(), options);
      if (has_tags && picked->word == picked->tag && labels == Labels::required) {
        file.refuse("column ", picked->word + 1,
                    " can't hold both the words and the tags. Pass both --features and --target.");
      }
      if (is_header) continue;
    }
    if (layout.conllu && fields[0] == "1") end_sentence(text);
    add_word(text, fields[picked->word], file);
    if (!has_tags) continue;
    if (labels == Labels::required && fields[picked->tag].empty()) {
      file.fail("the word ", quote(fields[picked->word]), " has no tag. Add one, or pass --target.");
    }
    text.tag_ids.push_back(text.tags.add(fields[picked->tag]));
  }
  end_sentence(text);
  if (picked && picked->guessed && text.labelled()) check_guess(text, layout.columns, file, labels);
  warn_of_stray_tags(text, file);
  if (text.tags.size() == 1 && text.tags[0] == "_") {
    text.tags = {};
    text.tag_ids.clear();
  }
  return text;
}

}  // namespace

WordLayout sniff_words(TextFile& file, const DataOptions& options) {
  const std::string delimiters =
      options.delimiter.empty() ? "\t ,;" : std::string{parse_delimiter(options.delimiter)};
  WordLayout best;
  std::size_t best_lines = 0;
  Fields fields;
  std::string storage;
  for (const char delimiter : delimiters) {
    WordLayout layout{.delimiter = delimiter};
    std::map<std::size_t, std::size_t> lines_by_width;
    std::size_t numbered = 0, worded = 0, with_number = 0;
    bool after_gap = false;
    for (std::string_view line; layout.lines < 2000 && file.read_line(line);) {
      split_words(line, delimiter, fields, storage);
      after_gap |= fields.empty();
      if (fields.empty() || (line.starts_with("# ") && line.find('\t') == std::string_view::npos)) continue;
      layout.sentence_breaks += after_gap && layout.lines > 0;
      after_gap = false;
      ++layout.lines;
      ++lines_by_width[fields.size()];
      numbered += !fields[0].empty() && is_digit(fields[0][0]);
      worded += is_word_with_tags(fields);
      with_number += is_word_with_number(fields);
    }
    file.rewind();
    std::size_t most = 0;
    for (const auto& [width, lines] : lines_by_width) {
      if (lines >= most) std::tie(layout.columns, most) = std::pair(width, lines);
    }
    // Tables have such rows too, and an empty row or two.
    if (layout.sentence_breaks > 2) worded += with_number;
    layout.has_word_column = worded * 2 > layout.lines;
    layout.regular = most * 5 >= layout.lines * 4 || (delimiter == '\t' && layout.columns > 1);
    layout.conllu = options.format == "conllu" || (options.format.empty() && numbered * 2 > layout.lines);
    layout.conllu &= layout.columns == std::size(conllu_columns);
    const std::size_t fitting = layout.regular && layout.columns > 1 ? most : 0;
    if (fitting > best_lines || delimiter == delimiters[0]) best = layout;
    // Lines of several words each, with no columns to them, are sentences.
    if (delimiter == ' ' && best_lines == 0 && !layout.regular) best.regular = false;
    best_lines = std::max(best_lines, fitting);
    if (delimiter == '\t' && fitting > 0) break;
  }
  return best;
}

}  // namespace trainer::internal

namespace trainer {

TaggedText read_tagged(const std::filesystem::path& file, const DataOptions& options, Labels labels) {
  using namespace internal;
  TextFile input(file, options);
  if (options.format.empty() && is_json_lines(input))
    input.refuse("tagged words are not read from JSON Lines. Give each word a line, with its tag last.");
  const WordLayout layout = sniff_words(input, options);
  // Without an empty line, a few lines of equally many words are far more likely sentences than columns.
  const bool looks_like_sentences = layout.delimiter != '\t' && !layout.conllu &&
                                    layout.sentence_breaks == 0 && labels == Labels::optional &&
                                    options.delimiter.empty();
  const bool by_line = options.format == "sentences" || options.format == "text" ||
                       (options.format.empty() && (!layout.regular || looks_like_sentences));
  TaggedText text = by_line ? read_sentences(input) : read_columns(input, layout, options, labels);
  if (text.word_ids.empty()) input.refuse("there are no words in the file.");
  if (labels == Labels::required && !text.labelled()) {
    input.refuse(
        "there are no tags in the file. Give each word a line with its tag after a tab, and leave an "
        "empty line after each sentence; or pass --delimiter or --target.");
  }
  if (by_line && layout.regular && options.format.empty()) {
    input.warn(0, "each line is read as a sentence. Pass --format columns if it is a word with its tag.");
  }
  if (!by_line && text.sentences() == 1 && text.word_ids.size() > 1000) {
    input.warn(0, "no empty line separates sentences, so all words form one.");
  }
  text.warnings = input.warnings();
  return text;
}

}  // namespace trainer
