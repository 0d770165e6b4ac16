#pragma once

#include <optional>
#include <string>

#include <trainer/task_options.hpp>

#include "bench/benchmarks.hpp"

// What the command line says, as plain data. command_line.cpp declares the options that fill it.
namespace cli {

using trainer::concat, trainer::InvalidArgument, trainer::require;

struct MachineOptions {
  std::string device = "auto";
  std::string engine = "auto";
  std::string precision = "auto";
  std::string memory_limit;
  int threads = 0;
  bool graphs = true;
  bool recompute = false;
};

struct Options {
  int (*run)(const Options& options) = nullptr;  ///< The command's.
  std::string config;                            ///< The --config file, if any.
  MachineOptions machine;
  bool json = false;
  bool quiet = false;
  bool verbose = false;
  bool memory_report = false;
  bool distributed = false;
  bool probabilities = false;

  trainer::TrainJob job;  ///< Other commands use its `data` and `reading`.
  std::string model;      ///< A run folder or a model file.
  std::string output;     ///< Empty for standard output.
  std::string format;     ///< Of an export.
  trainer::GenerateOptions generation;
  trainer::bench::ShapeOptions shape;
  trainer::bench::SoakOptions soak;
  trainer::bench::LinalgOptions linalg;
  bool whole_step = false;
  std::ostream* table = nullptr;  ///< Where a benchmark prints each row as it finishes.
  std::string library;            ///< For the doctor, as is the next.
  bool check = false;
};

/// Nothing if it has printed the help or the version. Throws InvalidArgument for bad usage.
std::optional<Options> parse_command_line(int argc, const char* const* argv);

}  // namespace cli
