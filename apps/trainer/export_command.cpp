#include <trainer/export.hpp>

#include "commands.hpp"
#include "console.hpp"

namespace cli {

int run_export(const Options& options) {
  const auto format = options.format == "onnx" ? trainer::ExportFormat::onnx : trainer::ExportFormat::torch;
  trainer::export_model(options.model, format, options.output);
  if (options.json) {
    print_json(trainer::detail::Json().set("format", options.format).set("output", options.output));
  } else if (!options.quiet) {
    tell({}, "wrote " + options.output);
  }
  return 0;
}

}  // namespace cli
