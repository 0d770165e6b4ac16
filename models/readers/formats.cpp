#include <trainer/error.hpp>
#include <trainer/inspect.hpp>

#include "readers.hpp"
#include "table/json_lines.hpp"
#include "table/layout.hpp"
#include "table/names.hpp"
#include "text/strings.hpp"
#include "text/tagged.hpp"

namespace trainer {

using namespace internal;

namespace {

bool starts_with_ts_header(TextFile& file) {
  file.rewind();
  for (std::string_view line; file.read_line(line);) {
    line = trim(line);
    if (line.empty() || line[0] == '#' || line[0] == '%' || line.starts_with("```")) continue;
    return is_one_of(line.substr(0, line.find_first_of(" \t")),
                     {"@problemname", "@timestamps", "@missing", "@univariate", "@dimensions", "@equallength",
                      "@serieslength", "@classlabel", "@targetlabel", "@data", "@relation"});
  }
  return false;
}

/// Running text has commas too, and may be indented with tabs.
bool looks_like_table(TextFile& file, const DataOptions& options) {
  const Dialect dialect = find_dialect(file, options);
  try {
    const Layout layout = find_layout(file, dialect, options);
    return layout.has_values() || (dialect.delimiter == '\t' && layout.kinds[0] != CellKind::missing) ||
           (layout.width() > 1 && std::ranges::any_of(layout.header, is_label_name));
  } catch (const DataError&) {
    return false;
  }
}

std::string text_format(const std::filesystem::path& path, const DataOptions& options) {
  const std::string extension =
      lower((lower(path.extension().string()) == ".gz" ? path.stem() : path).extension().string());
  TextFile file(path, options);
  if (file.bytes() / file.lines() > data_limits::line_bytes) return "text";
  if (is_json_lines(file)) return "table";
  if (is_one_of(extension, {".json", ".jsonl", ".xml", ".html"})) {
    file.refuse(
        "XML, HTML and JSON other than an object a line are not read as data. Save a table as CSV or "
        "JSON Lines, or pass --task lm to learn the text.");
  }
  if (extension == ".ts" || starts_with_ts_header(file)) return "ts";
  if (!options.task.empty() && task_named(lower(options.task)) != TaskKind::tag) return "table";

  file.rewind();
  const WordLayout words = sniff_words(file, options);
  if (words.conllu && (words.delimiter == '\t' || words.sentence_breaks > 0) && words.has_word_column)
    return "conllu";
  if (task_named(options.task) == TaskKind::tag ||
      is_one_of(extension, {".conll", ".conllu", ".iob", ".iob2", ".bio"}))
    return "columns";
  const bool has_sentences =
      words.sentence_breaks * 200 > words.lines && words.sentence_breaks * 3 < words.lines * 2;
  const bool is_series = !options.id.empty() || options.horizon > 0;
  if (words.regular && words.columns > 1 && has_sentences && words.has_word_column && !is_series)
    return "columns";

  const bool said_to_be_table =
      is_one_of(extension, {".csv", ".tsv"}) || !options.target.empty() || !options.delimiter.empty();
  return said_to_be_table || looks_like_table(file, options) ? "table" : "text";
}

/// Any file can be learnt as text, so one that has too few letters, or more separators than spaces between
/// words, is more likely data that was not understood.
void require_prose(const std::filesystem::path& path, const DataOptions& options) {
  TextFile file(path, options);
  std::string text;
  file.read_block(text);
  std::size_t letters = 0, others = 0, separators = 0, gaps = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_foreign = (text[i] & 0x80) != 0;  // such a script may have no spaces
    if (is_letter(text[i]) || is_foreign) {
      ++letters;
      gaps += is_foreign || (i > 1 && text[i - 1] == ' ' && text[i - 2] > ' ');
    } else if (text[i] > ' ') {
      ++others;
      separators += std::string_view(",;|\"<").find(text[i]) != std::string_view::npos;
    }
  }
  if (letters >= others && separators <= gaps) return;
  find_layout(file, find_dialect(file, options), options);  // throws for a table that is past a limit
  file.refuse(
      "this is neither prose nor a table that was understood. Pass --delimiter if it is a table, or "
      "--task lm to learn it as text.");
}

}  // namespace

std::string infer_format(const std::filesystem::path& file, const DataOptions& options) {
  if (is_one_of(options.format, {"csv", "tsv", "jsonl", "ucr"})) return "table";
  if (is_one_of(options.format, {"conllu", "columns", "sentences", "text", "table", "ts", "npy", "npz"}))
    return lower(options.format);
  require(options.format.empty(),
          "--format takes conllu, columns, sentences, text, table, ucr, ts, npy or npz, not ",
          quote(options.format), ".");
  std::string start(6, '\0');
  InputFile(file).read(start.data(), start.size());
  if (start == "\x93NUMPY") return "npy";
  if (start.starts_with("PK\3\4")) return "npz";
  return task_named(options.task) == TaskKind::lm ? "text" : text_format(file, options);
}

std::string infer_task(const std::filesystem::path& file, const DataOptions& options) {
  if (task_named(lower(options.task)) != TaskKind::none) return lower(options.task);
  require(options.task.empty(), "--task takes tag, classify, forecast, regress, lm or ctc, not ",
          quote(options.task), ".");
  const std::string format = infer_format(file, options);
  if (format == "text" && options.format.empty()) require_prose(file, options);
  if (format == "text") return std::string(name_of(TaskKind::lm));
  if (is_one_of(format, {"conllu", "columns", "sentences"})) return std::string(name_of(TaskKind::tag));
  if (format == "npy" || format == "npz")
    return read_array_sequences(file, options, Labels::optional).options.task;
  if (format != "table") return open_sequences(file, options, Labels::optional).options.task;
  TextFile input(file, options);
  return std::string(name_of(infer_table_task(input, options)));
}

}  // namespace trainer
