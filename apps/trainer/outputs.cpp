// Writing must never destroy or corrupt something else.
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>

#include <trainer/tasks.hpp>

#include "commands.hpp"

namespace cli {
namespace {

namespace fs = std::filesystem;

/// By its start, so that a damaged one counts too. An export has no such entry.
bool is_model_or_checkpoint(const fs::path& path) {
  std::string start(128, ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.find(R"("trainer.kind":)") != std::string::npos;
}

}  // namespace

void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0 &&
        open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) != stream) {
      throw trainer::IoError("a standard stream is closed, and /dev/null can't take its place");
    }
  }
}

void check_outputs(const Options& options) {
  std::error_code absent;
  const fs::path model = options.model;
  const fs::path run = model.empty() || fs::is_directory(model, absent) ? model : model.parent_path() / ".";
  for (const fs::path output : {options.output, options.soak.csv, options.soak.svg}) {
    if (!fs::is_regular_file(output, absent)) continue;
    const auto refuse_if = [&](bool holds, const char* what) {
      require(!holds, "that would overwrite ", output, ", which is ", what, "; name another file");
    };
    for (const fs::path& input :
         {options.job.data, model, fs::path(options.config), fs::path(options.job.reading.history)})
      refuse_if(fs::equivalent(input, output, absent), "an input of this command");
    for (const std::string& file : trainer::detail::training_files(run))
      refuse_if(fs::equivalent(file, output, absent), "data that the model was trained on");
    for (const char* name : {"metrics.jsonl", "report.html", "backtest.csv", "training-files.json"})
      refuse_if(!run.empty() && fs::equivalent(run / name, output, absent), "a part of the model's run");
    refuse_if(is_model_or_checkpoint(output), "a model or a checkpoint");
  }
}

}  // namespace cli
