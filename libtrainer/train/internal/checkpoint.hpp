#pragma once

#include <concepts>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <trainer/detail/files.hpp>
#include <trainer/detail/json.hpp>
#include <trainer/detail/messages.hpp>
#include <trainer/training.hpp>

#include "internal/pass_state.hpp"

namespace trainer::internal {

/// Views of a buffer that is laid out as the parameters are, named `prefix` + the parameter's name.
std::vector<NamedTensor> as_parameters(const Model& model, const std::string& prefix, const Tensor& flat);

/// A hash of the text, to be compared with a checkpoint's.
inline std::string digest(std::string_view text) { return concat(hash_name(text)); }

/// Throws DataError for a number that is absent, of another type, or a negative count.
template <class T>
void read_number(const detail::Json& position, const char* name, T& value) {
  value = position[name].as<T>();
  require<DataError>(!std::signed_integral<T> || position[name].as<double>() >= 0, name, " is negative");
}

/// What a checkpoint holds. It starts with all of the trainer's state, to which fit adds its own.
class Checkpoint {
 public:
  explicit Checkpoint(TrainerState& trainer);

  void save(detail::AtomicFile& file, Metadata metadata) const;
  /// Fills the trainer and `tensors`, or throws and changes neither. Before that, `read_position` is given
  /// the file's position, and may throw DataError. Returns the names of the circumstances that differ.
  std::vector<std::string> load(const std::filesystem::path& path,
                                const std::function<void(const detail::Json&)>& read_position = {});

  std::vector<NamedTensor> tensors;
  detail::Json position;
  detail::Json identity;       ///< What must be the same on loading.
  detail::Json circumstances;  ///< What may differ, though the result then does too.

 private:
  TrainerState& trainer_;
};

}  // namespace trainer::internal
