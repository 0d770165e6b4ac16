// From the arguments and a --config file to Options. CLI11 is slow to compile, so no other file includes it.
#include <algorithm>
#include <iostream>
#include <iterator>
#include <map>

#include <CLI/CLI.hpp>

#include <trainer/context.hpp>
#include <trainer/detail/vectors.hpp>

#include "console.hpp"
#include "option.hpp"

namespace cli {
namespace {

using Words = std::vector<std::string>;
using Kind = Option::Kind;
using trainer::detail::transformed;

/// Takes the first word out of the arguments, unless an option that only some commands have comes before it.
std::string take_word(Words& arguments) {
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    if (*word == "--config" && word + 1 != arguments.end()) {
      ++word;
    } else if (!word->starts_with('-')) {
      std::string taken = std::move(*word);
      arguments.erase(word);
      return taken;
    } else if (*word != "--json" && *word != "--quiet" && *word != "--verbose" &&
               !word->starts_with("--config=")) {
      break;
    }
  }
  return {};
}

/// The values that the arguments give to each option.
std::map<std::string, Words> split(Words arguments, const std::vector<Option>& table,
                                   const std::string& command) {
  CLI::App app;
  app.allow_extras()->set_help_flag();
  for (const Option& option : table) {
    if (option.kind == Kind::flag) {
      app.add_flag(option.name);
    } else {
      app.add_option(option.name)->take_all()->delimiter(option.splits_at_commas ? ',' : '\0');
    }
  }
  const std::string last = arguments.empty() ? "" : arguments.back();
  try {
    std::ranges::reverse(arguments);
    app.parse(arguments);
  } catch (const CLI::ArgumentMismatch&) {
    throw InvalidArgument(last + " needs a value");
  }

  std::map<std::string, Words> given;
  for (const Option& option : table) {
    if (const Words& values = app.get_option(option.name)->results(); !values.empty())
      given[option.name] = values;
  }
  for (const std::string& word : app.remaining()) {
    if (word == "-h") given["--help"] = {"true"};
    if (word == "--" || given.contains("--help")) continue;
    const std::string name = word.substr(0, word.find('='));
    const std::string hint = word.starts_with('-') ? suggestion(name, transformed(table, &Option::name)) : "";
    throw InvalidArgument(concat(word.starts_with('-') ? concat(command, " has no option ", name)
                                                       : concat('"', word, "\" belongs to no option"),
                                 hint.empty() ? concat("; see trainer ", command, " --help") : hint));
  }
  return given;
}

void store(const Option& option, const Words& values, const std::string& source) {
  try {
    require(option.kind != Kind::input || std::ranges::count(values, values[0]) == std::ssize(values),
            "is given more than once, and reads only one file; join the files, or name one");
    for (auto value = values.end() - (option.kind == Kind::list ? std::ssize(values) : 1);
         value != values.end(); ++value)
      option.store(*value);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(concat(source, option.name, ' ', error.what()));
  }
}

/// Stores the file's values for the options that are not yet given, which they then are.
void store_config(const std::string& file, const std::string& command, const std::string& benchmark,
                  const std::vector<Option>& table, std::map<std::string, Words>& given) {
  const std::string source = file + ": ";
  for (auto& [key, values] : read_config(file, benchmark)) {
    const auto option = std::ranges::find(table, key == "MODEL" ? key : "--" + key, &Option::name);
    if (option == table.end() || key == "config") {
      Words keys = transformed(table, &Option::name);
      for (std::string& name : keys) name.erase(0, name.find_first_not_of('-'));
      throw InvalidArgument(concat(source, key, " is no option of ", command, suggestion(key, keys)));
    }
    require(option->kind == Kind::list || values.size() == 1, source, key,
            " takes one value; put text in quotes");
    if (!given.try_emplace(option->name).second) continue;
    Words items;
    for (const std::string& value : values)
      std::ranges::move(option->splits_at_commas ? CLI::detail::split(value, ',') : Words{value},
                        std::back_inserter(items));
    store(*option, items, source);
  }
}

}  // namespace

void read_value(const std::string& text, bool& value) {
  const Words words{"false", "no", "off", "0", "true", "yes", "on", "1"};
  const auto found = std::ranges::find(words, CLI::detail::to_lower(text));
  if (found == words.end()) throw InvalidArgument(concat("is true or false, not \"", text, '"'));
  value = found - words.begin() >= 4;
}

void read_value(const std::string& text, std::filesystem::path& value) {
  if (text.empty()) throw InvalidArgument("is empty");
  value = text;
}

std::optional<Options> parse_command_line(int argc, const char* const* argv) {
  Words arguments(argv + std::min(argc, 1), argv + argc);
  const std::string named = take_word(arguments);
  const std::string benchmark = named == "bench" ? take_word(arguments) : "";
  const std::string name = named.empty()       ? commands()[0].name
                           : benchmark.empty() ? named
                                               : "bench " + benchmark;
  const auto command = std::ranges::find(commands(), name, &Command::name);
  if (command == commands().end()) {
    const std::string list = list_commands(named == "bench" ? named : "");
    if (name == "bench" &&
        std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
      print(list);
      return std::nullopt;
    }
    require(name != "bench", "name a benchmark\n\n", list);
    throw InvalidArgument(concat("there is no command \"", name, '"',
                                 suggestion(name, transformed(commands(), &Command::name)), "\n\n", list));
  }

  Options options{.run = command->run};
  std::vector<Option> table = options_of(*command, options);
  std::map<std::string, Words> given = split(std::move(arguments), table, name);
  if (given.contains("--help") || given.contains("--version")) {
    const std::string overview =
        "Trains LSTMs and GRUs on the GPU or the CPU.\n\n" + list_commands("") + '\n';
    print(given.contains("--help") ? (named.empty() ? overview : "") + help_for(*command, table)
                                   : concat("trainer ", trainer::version(), '\n'));
    return std::nullopt;
  }
  // The file goes first, so that the command line wins also where two options set one thing.
  if (const auto config = given.find("--config"); config != given.end()) {
    options.config = config->second.back();
    store_config(options.config, name, benchmark, table, given);
  }
  for (const Option& option : table) {
    const auto found = given.find(option.name);
    require(found != given.end() || !option.required, option.name, " is required, as in: trainer ",
            command->examples[0]);
    if (found != given.end() && !found->second.empty()) store(option, found->second, "");
  }
  if (!options.json) options.table = &std::cout;
  return options;
}

}  // namespace cli
