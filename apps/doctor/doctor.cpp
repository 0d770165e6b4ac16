#include "apps/doctor/doctor.hpp"

#include <filesystem>

namespace trainer::bench {
namespace {

std::string text_of(const Json& object, const char* key) { return object[key].as<std::string>(); }

std::string mib_of(const Json& object, const char* key) {
  const auto figure = object.find(key);
  return figure ? decimal(figure->as<double>()) : "-";
}

class Examination {
 public:
  explicit Examination(const ContextOptions& machine) : machine_(machine) {
    outcome_.json.set("version", version());
    outcome_.text = concat("libtrainer ", version(), '\n');
  }

  /// What a failure was is printed under the heading, and the examination goes on.
  template <class Examine>
  void section(const char* heading, const char* key, const Examine& examine) {
    outcome_.text += concat('\n', heading, '\n');
    try {
      outcome_.json.set(key, examine());
    } catch (const InvalidArgument&) {
      throw;
    } catch (const Error& failure) {
      outcome_.json.set(key, Json().set("unavailable", failure.what()));
      outcome_.text += concat("  ", failure.what(), '\n');
    }
  }

  Json cuda() {
    Json found = ask_probe(machine_.device, {"versions"});
    outcome_.text += concat("  this build's runtime: ", text_of(found, "runtime"),
                            "\n  the driver supports: ", text_of(found, "driver"), '\n');
    for (const Json& device : found["devices"].items()) {
      outcome_.text +=
          concat("  ", text_of(device, "device"), ": ", text_of(device, "name"), ", compute capability ",
                 text_of(device, "capability"), ", ", mib_of(device, "total_mib"), " MiB\n");
    }
    has_gpu_ = found.find("loading").has_value();
    if (has_gpu_) outcome_.text += concat("  module loading: ", text_of(found, "loading"), '\n');
    note_findings(found);
    return found;
  }

  Json vendor_libraries() {
    Json found = Json().set("lazy", ask_probe(machine_.device, {"libraries", "LAZY"}));
    note_findings(found["lazy"]);
    outcome_.text += table_row("", {"host", "device", "host back", "device back"});
    for (const Json& row : found["lazy"]["costs"].items()) {
      outcome_.text += table_row("  " + text_of(row, "name"),
                                 {mib_of(row, "host_mib"), mib_of(row, "device_mib"),
                                  mib_of(row, "host_back_mib"), mib_of(row, "device_back_mib")});
    }
    outcome_.text += "  Each is loaded after those above it. Back: what destroying its handle returns.\n";
    if (!has_gpu_) return found;
    try {
      found.set("eager", ask_probe(machine_.device, {"libraries", "EAGER"}));
      print_saving(found["lazy"], found["eager"]);
    } catch (const Error& failure) {
      outcome_.text += concat("  With eager loading: ", failure.what(), '\n');
    }
    return found;
  }

  Json cycles() {
    Json found = ask_probe(machine_.device, {"cycles", has_gpu_ ? "gpu" : "host"});
    outcome_.text += table_row("", {"first, host", "first, device", "later, host", "later, device"});
    std::string verdicts;
    for (const Json& row : found["kinds"].items()) {
      outcome_.text += table_row(
          concat("  ", text_of(row, "kind"), ", ", row["rounds"].as<int>(), " x ", mib_of(row, "block_mib")),
          {mib_of(row, "first_host_mib"), mib_of(row, "first_device_mib"), mib_of(row, "later_host_mib"),
           mib_of(row, "later_device_mib")});
      verdicts += concat("  ", text_of(row, "kind"), " memory ", text_of(row, "verdict"), '\n');
    }
    outcome_.text += verdicts;
    note_findings(found);
    return found;
  }

  Json own_library(const std::string& file) {
    Json found = Json().set("file", file).set("lazy", ask_probe(machine_.device, {"library", "LAZY", file}));
    const bool on_gpu = found["lazy"].find("device_mib").has_value();
    if (on_gpu) found.set("eager", ask_probe(machine_.device, {"library", "EAGER", file}));
    outcome_.text += concat("  ", file, " holds ", found["lazy"]["modules"].as<int>(),
                            " modules of kernels\n", table_row("", {"host", "device"}));
    for (const char* mode : {"lazy", "eager"}) {
      if (const auto cost = found.find(mode))
        outcome_.text += table_row(on_gpu ? concat("  ", mode, " loading") : "  loaded, with no GPU",
                                   {mib_of(*cost, "host_mib"), mib_of(*cost, "device_mib")});
    }
    if (on_gpu) print_saving(found["lazy"], found["eager"]);
    note_findings(found[on_gpu ? "eager" : "lazy"]);
    return found;
  }

  // Last, since a CUDA context here would disturb the other measurements.
  Json own_context() {
    const Context context(machine_);
    const MemoryReport report = memory_report(context);
    outcome_.text +=
        concat("  runs on ", context.device(), " (", context.description(), ")\n\n", to_string(report));
    return Json()
        .set("device", context.device())
        .set("description", context.description())
        .set("memory_report", to_json(report));
  }

  Outcome conclude() {
    outcome_.json.set("findings", findings_);
    outcome_.text += findings_.empty() ? "\nNothing is amiss.\n" : "\nFindings\n";
    for (const std::string& finding : findings_) outcome_.text += concat("  ", finding, '\n');
    return outcome_;
  }

 private:
  void note_findings(const Json& answer) {
    for (const Json& finding : answer["findings"].items()) findings_.push_back(finding.as<std::string>());
  }

  void print_saving(const Json& lazy, const Json& eager) {
    const auto saved = [&](const char* key) {
      return decimal(eager[key].as<double>() - lazy[key].as<double>());
    };
    outcome_.text += concat("  Lazy loading saves ", saved("host_mib"), " MiB on the host and ",
                            saved("device_mib"), " MiB on the device, until the kernels are used.\n");
  }

  ContextOptions machine_;
  bool has_gpu_ = false;
  Outcome outcome_;
  std::vector<std::string> findings_;
};

}  // namespace

Outcome doctor(const ContextOptions& machine, const std::string& library) {
  Examination examination(machine);
  if (!library.empty()) {
    require<DataError>(std::filesystem::is_regular_file(library), "there is no file ", library,
                       "; --library takes the path of a .so file");
    const std::string file = std::filesystem::absolute(library).string();
    examination.section("What the library costs (MiB)", "library", [&] {
      try {
        return examination.own_library(file);
      } catch (const Error& failure) {
        throw InvalidArgument(concat("can't measure ", library, ": ", failure.what()));
      }
    });
    return examination.conclude();
  }
  examination.section("CUDA", "cuda", [&] { return examination.cuda(); });
  examination.section("What each library and one handle cost (MiB)", "libraries",
                      [&] { return examination.vendor_libraries(); });
  examination.section("What stays after allocating, using and freeing (MiB)", "cycles",
                      [&] { return examination.cycles(); });
  examination.section("An empty context", "context", [&] { return examination.own_context(); });
  return examination.conclude();
}

}  // namespace trainer::bench
