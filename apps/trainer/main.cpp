#include <csignal>
#include <new>
#include <stdexcept>

#include "commands.hpp"
#include "console.hpp"
#include "outputs.hpp"

namespace {

enum ExitStatus { other_failure = 1, bad_input = 2, no_resources = 3, diverged = 4 };

int run(const cli::Options& options) {
  cli::check_outputs(options);
  if (options.command == "eval") return cli::run_eval(options);
  if (options.command == "predict") return cli::run_predict(options);
  if (options.command == "generate") return cli::run_generate(options);
  if (options.command == "export") return cli::run_export(options);
  if (options.command == "inspect") return cli::run_inspect(options);
  if (options.command == "bench") return cli::run_bench(options);
  if (options.command == "doctor") return cli::run_doctor(options);
  return cli::run_train(options);
}

int fail(ExitStatus status, std::string_view message) {
  cli::show_live_line({});
  cli::tell("error", message);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on file size then fails a write, as a full disk does
  try {
    cli::reserve_standard_streams();
    const auto options = cli::parse_command_line(argc, argv);
    return options ? run(*options) : 0;
  } catch (const std::invalid_argument& error) {
    return fail(bad_input, error.what());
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
