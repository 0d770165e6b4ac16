#include <sys/ioctl.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "console.hpp"

namespace cli {

namespace {

std::string live_line;
std::string speaker;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void write_error_stream(const std::string& text) {
  // There is nowhere to report a failure.
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

/// "2GiB", "512 MB" or "1000000".
std::size_t parse_limit(const std::string& text) {
  double amount = 0;
  const char* rest = std::from_chars(text.data(), text.data() + text.size(), amount).ptr;
  std::string unit;
  for (; *rest != 0; ++rest) {
    if (*rest != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(*rest)));
  }
  const std::size_t power = unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit[0]);
  if (power != std::string::npos) {
    unit.erase(0, 1);
    amount *= std::pow(unit == "b" ? 1000 : 1024, power + 1);
    if (unit == "ib") unit.clear();
  }
  trainer::require((unit.empty() || unit == "b") && amount >= 1 && amount < 0x1p62,
                   "--memory-limit takes a size such as 512MiB or 2GiB, not \"", text, '"');
  return static_cast<std::size_t>(amount);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown(text);
  for (char& letter : shown) {
    if (std::iscntrl(static_cast<unsigned char>(letter)) != 0 && letter != '\n' && letter != '\t')
      letter = '?';
  }
  return shown;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw trainer::IoError("can't write to standard output: " + std::generic_category().message(errno));
  }
}

void print_json(const trainer::detail::Json& object) { print(object.dump(true) + '\n'); }

bool has_live_line() {
  static const bool terminal = isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb";
  return terminal;
}

void tell(std::string_view message, Severity severity) {
  const bool is_error = severity == Severity::error;
  std::string start = severity == Severity::note ? "" : is_error ? "error: " : "warning: ";
  if (!start.empty() && has_live_line() && environment("NO_COLOR").empty())
    start = concat(is_error ? "\033[1;31m" : "\033[1;33m", start, "\033[0m");
  write_error_stream(
      concat(live_line.empty() ? "" : "\r\033[K", speaker, start, printable(message), '\n', live_line));
}

std::size_t live_line_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 99;
}

void speak_as(std::string name) { speaker = std::move(name) + ": "; }

void show_live_line(std::string line) {
  if (line.empty() && live_line.empty()) return;
  if (line.size() > live_line_width()) line.resize(live_line_width());
  live_line = std::move(line);
  write_error_stream(concat('\r', live_line, "\033[K"));
}

trainer::ContextOptions context_options(const Options& options) {
  using trainer::LogLevel;
  const MachineOptions& machine = options.machine;
  return {.device = machine.device,
          .engine = trainer::parse_engine(machine.engine),
          .precision = trainer::parse_precision(machine.precision),
          .memory_limit = machine.memory_limit.empty() ? 0 : parse_limit(machine.memory_limit),
          .threads = machine.threads,
          .log =
              [](LogLevel level, std::string_view message) {
                tell(message, level == LogLevel::warning ? Severity::warning : Severity::note);
              },
          .log_level = options.verbose ? LogLevel::debug
                       : options.quiet ? LogLevel::warning
                                       : LogLevel::info,
          .graphs = machine.graphs,
          .recompute = machine.recompute};
}

std::string fixed(double value, int digits) {
  const double size = std::abs(value);
  const bool plain = size < 1e9 && (size == 0 || digits < 2 || size >= std::pow(10, 1 - digits));
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  char text[32];
  return {text, std::to_chars(text, text + sizeof text, value, format, plain ? digits : 2).ptr};
}

}  // namespace cli
