#pragma once

#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

#include "bench/outcome.hpp"
#include "bench/shape_options.hpp"

// What `trainer bench` and `trainer doctor` run, beside lstm.hpp.
namespace trainer::bench {

/// Times a cached allocation and its free beside the device's own allocators, or on the CPU beside malloc.
Outcome time_allocator(const ContextOptions& machine);

/// Measures what many streams and threads cost in handles, and what contexts that come and go leave behind.
/// It fails if the first cost more than the cap's worth, or the second leave anything.
Outcome measure_handles(const ContextOptions& machine);

/// Times the CTC loss and its gradient, from raw scores, on the shape `speech`. ctc_torch.py does the same.
Outcome time_ctc(const ContextOptions& machine);

/// Times a classifier's training step on one batch that stays on the device, and through fit on an
/// InMemoryDataset. On a GPU, fit runs with its data there and with its data kept on the host.
Outcome time_fit(const ContextOptions& machine, const ShapeOptions& shapes);

struct LinalgOptions {
  std::vector<std::string> operations;  ///< Empty for all.
  std::vector<int> sizes;               ///< Empty for the powers of two from 16 to 4,096.
  bool double_precision = false;
  /// A placement is left out from the size on at which one call would take longer.
  double seconds = 5;
};

/// Times each operation on square matrices of each size: on the CPU, on the GPU, and where a warm `auto`
/// puts it, with operands on the host and on the device. Rows go to `table`, unless it is null.
detail::Json time_linalg(const ContextOptions& machine, LinalgOptions options, std::ostream* table);

struct SoakOptions {
  ShapeOptions shape;  ///< By default `headline` on a GPU and `sensor` on the CPU.
  int epochs = 1000;   ///< One training step each.
  std::string csv;     ///< Where to write the samples, if anywhere.
  std::string svg;
  bool memory_report = false;
  std::function<void(const Context&, int epoch)> after_step;
};

/// Trains on generated batches from the host, with Adam. It fails if, after the first tenth of the run, the
/// host grows by more than 1 MiB, the device grows at all, or memory is taken from the driver.
Outcome soak(const ContextOptions& machine, const SoakOptions& options);

}  // namespace trainer::bench
