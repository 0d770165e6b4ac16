#pragma once

#include <sstream>
#include <string>
#include <vector>

#include <trainer/tasks.hpp>

#include "support/contexts.hpp"

namespace test {

using namespace trainer;

inline const ContextOptions one_thread{.device = "cpu", .threads = 1};

using Rows = std::vector<std::vector<std::string>>;

/// Trains a small model on a table.
struct Trained : TemporaryFolder {
  Trained(const std::string& table, DataOptions reading, Settings settings,
          const ContextOptions& machine = one_thread)
      : job{.data = write("data.csv", table),
            .out = path() / "run",
            .reading = std::move(reading),
            .settings = std::move(settings)} {
    job.settings.hidden = 12;
    job.settings.rate = 0.02;
    run(machine);
  }
  /// Trains again into a new folder, after a change to the job.
  const TrainResult& run(ContextOptions machine = one_thread) {
    if (std::filesystem::exists(job.out)) job.out += "-again";
    machine.log = [this](LogLevel /*level*/, std::string_view line) { log += line; };
    return result = train(machine, job);
  }

  TrainedModel model() const { return {Context(one_thread), job.out}; }
  /// With the header.
  Rows predict(const std::string& table, const DataOptions& options = {}) const {
    std::stringstream out;
    model().predict(write("input.csv", table), [&](std::string_view part) { out << part; }, options);
    Rows rows;
    for (std::string line; std::getline(out, line);) {
      std::stringstream cells(line);
      rows.emplace_back();
      for (std::string cell; std::getline(cells, cell, ',');) rows.back().push_back(cell);
    }
    return rows;
  }

  TrainJob job;
  TrainResult result;
  std::string log;
};

}  // namespace test
