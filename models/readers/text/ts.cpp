#include <limits>

#include "narrowing.hpp"
#include "readers.hpp"
#include "text/numbers.hpp"
#include "text/strings.hpp"

// The .ts format of the UEA archive and sktime: a header of @keys, then a sequence a line, with colons
// between its dimensions, commas between their values, and the label last.
namespace trainer::internal {

namespace {

struct Header {
  bool classes = false;
  bool targets = false;
  std::size_t dimensions = 0;  ///< 0 if not stated.
  Vocabulary declared;
};

Header read_header(TextFile& file) {
  Header header;
  std::vector<std::string_view> words;
  for (std::string_view line; file.read_line(line);) {
    split(line, ' ', words);
    const std::string key = lower(words[0]);
    if (key == "@data") return header;
    if (key.empty() || key[0] == '#' || key[0] == '%' || key.starts_with("```")) continue;
    if (key[0] != '@') file.fail(quote(line), " stands before @data, where only @keys and # comments may.");
    const bool on = words.size() > 1 && is_one_of(words[1], {"true"});
    if (key == "@timestamps" && on)
      file.fail("time stamps in .ts files are not supported. Save a long table, with --id and --time.");
    if (key == "@attribute")
      file.fail("this is an ARFF or .tsf file. Use the archive's .ts or .tsv form, or CSV.");
    if (key == "@targetlabel") header.targets = on;
    if (key == "@univariate" && on) header.dimensions = 1;
    if (key.starts_with("@dimension") && words.size() > 1)
      header.dimensions = parse_digits(words[1]).value_or(0);
    if (key == "@classlabel") {
      header.classes = on;
      for (std::size_t i = 2; i < words.size(); ++i) header.declared.add(lower(canonical_label(words[i])));
    }
  }
  file.refuse("there is no @data line, so the file is cut off or not a .ts file.");
}

float parse_value(std::string_view cell, const MissingValues& missing, const TextFile& file,
                  Narrowing& narrowing, std::size_t column) {
  auto number = parse_number(cell, '.');
  if (const auto huge = number ? std::nullopt : parse_double(cell)) number = Number{*huge};
  if (number && number->unit.empty() && !missing.matches(number->value) && !missing.matches(cell))
    return narrowing.narrow(number->value, column);
  if (!missing.matches(cell) && !(number && number->unit.empty())) {
    file.fail(quote(cell), " is not a number. Write ? for a missing value, or pass --missing.");
  }
  return std::numeric_limits<float>::quiet_NaN();
}

void add_sequence(SequenceData& data, const std::vector<std::string_view>& dimensions,
                  const MissingValues& missing, const TextFile& file, Narrowing& narrowing) {
  const auto length_of = [](std::string_view values) {
    return 1 + static_cast<std::size_t>(std::count(values.begin(), values.end(), ','));
  };
  const std::size_t width = dimensions.size(), length = length_of(dimensions[0]),
                    start = data.inputs.values.size();
  for (const std::string_view values : dimensions) {
    if (length_of(values) == length) continue;
    file.fail("one dimension has ", counted(length, "value"), " and another ", length_of(values),
              ". Pad the shorter with ?.");
  }
  data.inputs.values.resize(start + length * width);
  for (std::size_t dimension = 0; dimension < width; ++dimension) {
    std::string_view rest = dimensions[dimension];
    for (std::size_t step = 0; step < length; ++step) {
      const std::string_view cell = rest.substr(0, rest.find(','));
      data.inputs.values[start + step * width + dimension] =
          parse_value(trim(cell), missing, file, narrowing, dimension);
      rest.remove_prefix(std::min(cell.size() + 1, rest.size()));
    }
  }
  data.starts.push_back(static_cast<std::uint32_t>(data.starts.back() + length));
}

SequenceData read_all(TextFile& file, const DataOptions& options, Labels labels, Narrowing& inputs,
                      Narrowing& targets) {
  file.rewind();
  Header header = read_header(file);
  SequenceData data{.options = options, .targets_per_step = false};
  if (options.task.empty())
    data.options.task = name_of(header.targets ? TaskKind::regress : TaskKind::classify);
  const bool labelled = header.classes || header.targets;
  const bool regress = task_named(data.options.task) == TaskKind::regress;
  if (!regress && task_named(data.options.task) != TaskKind::classify)
    file.refuse("a .ts file serves --task classify or regress only.");
  if (!labelled && labels == Labels::required)
    file.refuse("there are no labels: neither @classLabel nor @targetLabel is true.");
  if (labelled && regress) data.targets.columns = {{"target"}};

  const MissingValues missing(options.missing);
  std::vector<std::string_view> parts;
  data.inputs.values.reserve(file.bytes() / 2);  // only the pages that get written take memory
  for (std::string_view line; file.read_line(line);) {
    line = trim(line);
    if (line.empty() || line[0] == '#' || line.starts_with("```")) continue;
    split(line, ':', parts);
    if (header.dimensions == 0) header.dimensions = std::max<std::size_t>(parts.size() - labelled, 1);
    if (parts.size() > data_limits::columns) file.fail("there are more than the limit of 65536 dimensions.");
    if (parts.size() != header.dimensions + labelled) {
      file.fail("there are ", counted(parts.size(), "part"), " between colons, where ",
                counted(header.dimensions, "dimension"), labelled ? " and a label" : "",
                " are expected. The line may be cut off.");
    }
    if (labelled && regress) {
      data.targets.values.push_back(parse_value(parts.back(), missing, file, targets, 0));
    } else if (labelled && missing.matches_label(parts.back())) {
      data.label_ids.push_back(SequenceData::no_label);
    } else if (labelled) {
      const std::string label = canonical_label(parts.back());
      if (!header.declared.empty() && header.declared.find(lower(label)) == Vocabulary::absent) {
        file.fail("the class ", quote(label),
                  " is not among those after @classLabel. Add it there, or mend the line.");
      }
      data.label_ids.push_back(data.labels.add(label));
    }
    parts.resize(header.dimensions);
    if (inputs.width() != parts.size()) inputs = Narrowing(parts.size());
    add_sequence(data, parts, missing, file, inputs);
  }
  if (data.sequences() == 0) file.refuse("there are no sequences after @data.");
  data.inputs.columns = numbered_columns(header.dimensions);
  return data;
}

}  // namespace

SequenceData read_ts(TextFile& file, const DataOptions& options, Labels labels) {
  Narrowing inputs, targets(1);
  SequenceData data = read_all(file, options, labels, inputs, targets);
  if (inputs.should_centre() || targets.should_centre()) {
    inputs.centre();
    targets.centre();
    data = {};
    data = read_all(file, options, labels, inputs, targets);
  }
  inputs.finish(data.inputs, false, file.name(), data.warnings);
  if (data.targets.width() > 0) targets.finish(data.targets, false, file.name(), data.warnings);
  trim_padding(data, file.name());
  return data;
}

}  // namespace trainer::internal
