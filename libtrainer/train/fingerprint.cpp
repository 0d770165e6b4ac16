#include <algorithm>
#include <cstring>

#include "internal/random.hpp"
#include "internal/run_folder.hpp"

namespace trainer::internal {

std::uint64_t fingerprint(Dataset& data, int batch_size, const Context& context) {
  const auto on_host = [&](const Tensor& tensor) {
    return tensor.location() == Location::host ? tensor : context.download(tensor);
  };
  std::uint64_t hash = 0;
  const std::size_t batches = data.start({.batch_size = batch_size});
  for (std::size_t index = 0; index < batches; ++index) {
    const Batch batch = data.batch(index);
    for (const auto& [name, field] : batch.fields()) {
      const Tensor values = on_host(field.values);
      const Tensor lengths = on_host(field.lengths);
      const std::size_t width = field.features();
      for (int b = 0; b < field.batch(); ++b) {
        const int length = lengths ? std::min(lengths.data<std::int32_t>()[b], field.steps()) : field.steps();
        hash = mix(hash, length);
        for (int t = 0; t < length; ++t) {
          const char* row = static_cast<const char*>(values.address()) + (t * field.batch() + b) * width * 4;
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
