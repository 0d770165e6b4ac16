#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "internal/context_state.hpp"
#include "internal/deferred.hpp"
#include "internal/feeder.hpp"
#include "internal/random.hpp"
#include "internal/run_folder.hpp"
#include "internal/thread_pool.hpp"

namespace trainer::internal {

std::uint64_t fingerprint(Dataset& data, int batch_size, const Context& context) {
  const auto on_host = [&](const Tensor& tensor) {
    return tensor.location() == Location::device ? context.download(tensor) : tensor;
  };
  ThreadPool this_thread(1);
  std::vector<std::uint32_t> gathered;
  std::uint64_t hash = 0;
  const std::size_t batches = data.start({.batch_size = batch_size});
  for (std::size_t index = 0; index < batches; ++index) {
    const Batch batch = data.deferred_batch(index);
    for (const auto& [name, field] : batch.fields()) {
      Tensor values = on_host(field.values);
      const Tensor lengths = on_host(field.lengths);
      const std::size_t width = field.features();
      // Overlapping windows make far more elements than their file has, which one thread would take long for.
      if (values.location() == Location::deferred && !lengths && values.bytes() <= 4_MiB) {
        Tensor elements(values.shape(), values.dtype());
        const DeferredPart whole{&values, 0, field.batch(), 0};
        gather_on_host({&whole, 1}, elements.address(), context.state().feeder().threads());
        values = std::move(elements);
      }
      for (int b = 0; b < field.batch(); ++b) {
        const int length = lengths ? std::min(lengths.data<std::int32_t>()[b], field.steps()) : field.steps();
        hash = mix(hash, length);
        // Any other deferred tensor is gathered a sequence at a time, so that no padding is ever made.
        const bool deferred = values.location() == Location::deferred;
        if (deferred && length > 0) {
          const Tensor real = with_steps(values, length);
          const DeferredPart sequence{&real, b, 1, 0};
          gathered.resize(length * width);
          gather_on_host({&sequence, 1}, gathered.data(), this_thread);
        }
        const char* first = deferred ? reinterpret_cast<const char*>(gathered.data())
                                     : static_cast<const char*>(values.address()) + b * width * 4;
        const std::size_t stride = (deferred ? 1 : field.batch()) * width * 4;
        for (int t = 0; t < length; ++t) {
          const char* row = first + t * stride;
          for (std::size_t i = 0; i < width; ++i) {
            std::uint32_t bits = 0;
            std::memcpy(&bits, row + 4 * i, 4);
            hash = mix(hash, bits);
          }
        }
      }
    }
  }
  return hash;
}

}  // namespace trainer::internal
