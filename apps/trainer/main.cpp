#include <csignal>
#include <new>

#include "commands.hpp"
#include "console.hpp"

namespace {

enum ExitStatus { other_failure = 1, bad_input = 2, no_resources = 3, diverged = 4 };

int fail(ExitStatus status, std::string_view message) {
  cli::show_live_line({});
  cli::tell(message, cli::Severity::error);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file size then fails a write, as a full disk does
  try {
    cli::reserve_standard_streams();
    const auto options = cli::parse_command_line(argc, argv);
    if (!options) return 0;
    cli::check_outputs(*options);
    return options->run(*options);
  } catch (const trainer::InvalidArgument& error) {
    return fail(bad_input, error.what());
  } catch (const trainer::DataError& error) {
    return fail(bad_input, error.what());
  } catch (const trainer::OutOfMemory& error) {
    return fail(no_resources, error.what());
  } catch (const std::bad_alloc&) {
    return fail(no_resources,
                "the host is out of memory; use less data, a smaller --batch or a smaller model");
  } catch (const trainer::Unavailable& error) {
    return fail(no_resources, error.what());
  } catch (const trainer::Diverged& error) {
    return fail(diverged, error.what());
  } catch (const std::exception& error) {
    return fail(other_failure, error.what());
  }
}
