#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "options.hpp"

// How commands and their options are declared. The command line, --config files and the help all go by this.
namespace cli {

struct Option {
  enum class Kind {
    flag,
    value,  ///< The last one given counts.
    input,  ///< A file to read. A second is refused, since the first would be dropped in silence.
    list,
  };

  std::string name;  ///< As "--hidden", or "MODEL" for an operand.
  const char* placeholder;
  const char* help;
  const char* heading;
  Kind kind;
  /// Throws InvalidArgument with the rest of a sentence that starts with the name.
  std::function<void(const std::string&)> store;
  bool required = false;
  bool splits_at_commas = false;
};

void read_value(const std::string& text, bool& value);
void read_value(const std::string& text, std::filesystem::path& value);
inline void read_value(const std::string& text, std::string& value) { value = text; }

/// Decimal whatever zeros it starts with, or hexadecimal after 0x. The library takes -1 for "not given",
/// which a user never means, so none is negative.
template <class T>
  requires std::is_arithmetic_v<T>
void read_value(const std::string& text, T& value) {
  require(!text.starts_with('-'), "can't be negative, as ", text, " is");
  const char* end = text.data() + text.size();
  const char* first = text.data() + (text.starts_with('+') ? 1 : 0);
  std::from_chars_result read{};
  if constexpr (std::is_integral_v<T>) {
    read = text.starts_with("0x") ? std::from_chars(first + 2, end, value, 16)
                                  : std::from_chars(first, end, value);
  } else {
    read = std::from_chars(first, end, value);
  }
  require(read.ec != std::errc::result_out_of_range, "is out of range: ", text);
  require(read.ec == std::errc() && read.ptr == end && !(value < T()), "takes a ",
          std::is_integral_v<T> ? "whole " : "", "number, not \"", text, '"');
}
template <class T>
void read_value(const std::string& text, std::optional<T>& value) {
  read_value(text, value.emplace());
}
template <class T>
void read_value(const std::string& text, std::vector<T>& values) {
  read_value(text, values.emplace_back());
}

/// Declares options under one heading of the help. A result is valid until the next is declared.
class Group {
 public:
  Group(std::vector<Option>& table, const char* heading) : table_(table), heading_(heading) {}

  Option& custom(const char* name, Option::Kind kind, const char* placeholder, const char* help,
                 std::function<void(const std::string&)> store) const {
    return table_.emplace_back(Option{name, placeholder, help, heading_, kind, std::move(store)});
  }
  Option& add(const char* name, auto& value, const char* placeholder, const char* help,
              Option::Kind kind = Option::Kind::value) const {
    return custom(name, kind, placeholder, help,
                  [&value](const std::string& text) { read_value(text, value); });
  }
  void flag(const char* name, auto& value, const char* help) const {
    add(name, value, "", help, Option::Kind::flag);
  }
  /// A flag that sets the value to false, as --no-header does.
  void negation(const char* name, auto& value, const char* help) const {
    custom(name, Option::Kind::flag, "", help, [&value](const std::string& text) {
      bool given = false;
      read_value(text, given);
      value = !given;
    });
  }
  /// From 1 up.
  void count(const char* name, int& value, const char* help) const {
    custom(name, Option::Kind::value, "N", help, [&value](const std::string& text) {
      read_value(text, value);
      if (value == 0) throw InvalidArgument("must be at least 1");
    });
  }
  Option& input(const char* name, std::filesystem::path& file, const char* placeholder,
                const char* help) const {
    return add(name, file, placeholder, help, Option::Kind::input);
  }
  /// A path that is kept as text.
  Option& file(const char* name, std::string& file, const char* placeholder, const char* help) const {
    return custom(name, Option::Kind::value, placeholder, help, [&file](const std::string& text) {
      std::filesystem::path path;
      read_value(text, path);
      file = path.string();
    });
  }
  /// Items between commas. It may be repeated.
  void list(const char* name, auto& values, const char* placeholder, const char* help) const {
    add(name, values, placeholder, help, Option::Kind::list).splits_at_commas = true;
  }

 private:
  std::vector<Option>& table_;
  const char* heading_;
};

struct Command {
  std::string name;  ///< "train", or two words as in "bench lstm".
  const char* summary;
  std::vector<const char*> examples;  ///< Each follows "trainer ".
  void (*declare)(std::vector<Option>& table, Options& options);
  int (*run)(const Options& options);
};

/// The first is the default.
const std::vector<Command>& commands();
/// The command's options and those that all commands have, which store into `options`.
std::vector<Option> options_of(const Command& command, Options& options);

/// The commands whose names start with `prefix`, a line each.
std::string list_commands(std::string_view prefix);
std::string help_for(const Command& command, const std::vector<Option>& table);
/// "; did you mean --hidden?", or nothing if none of the names is near.
std::string suggestion(std::string_view typed, const std::vector<std::string>& names);

/// The values of a --config file by key, as the command line would give them: those at the top, and those in
/// the table of this benchmark, as [soak]. Throws InvalidArgument.
std::map<std::string, std::vector<std::string>> read_config(const std::string& path,
                                                            const std::string& benchmark);

}  // namespace cli
