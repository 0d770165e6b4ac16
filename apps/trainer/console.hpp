#pragma once

#include <string>
#include <string_view>

#include <trainer/context.hpp>
#include <trainer/detail/json.hpp>

#include "options.hpp"

namespace cli {

/// Results go to standard output. Throws IoError if it takes no more.
void print(std::string_view text);
void print_json(const trainer::detail::Json& object);
/// Messages and tables quote users' files, whose control characters must not drive the terminal.
std::string printable(std::string_view text);
enum class Severity { note, warning, error };
/// A line on standard error, above the live line if there is one.
void tell(std::string_view message, Severity severity = Severity::note);
/// Starts each later line of tell() with this name.
void speak_as(std::string name);

/// Whether standard error is a terminal that can redraw a line.
bool has_live_line();
/// A longer line would wrap, and then could not be redrawn.
std::size_t live_line_width();
/// Replaces the live line; an empty one removes it.
void show_live_line(std::string line);

/// The machine options, with a log to standard error as --quiet and --verbose say.
trainer::ContextOptions context_options(const Options& options);
/// With that many digits after the point, or with an exponent where those would say little.
std::string fixed(double value, int digits);

}  // namespace cli
