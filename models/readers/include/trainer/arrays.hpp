#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include <trainer/detail/export.hpp>

namespace trainer {

/// A NumPy array in row-major order, whatever its order and type in the file.
struct Array {
  std::string name;  ///< Empty for a .npy file.
  std::vector<std::size_t> shape;
  std::vector<float> values;         ///< If it holds numbers or booleans: the nearest floats.
  std::vector<std::string> strings;  ///< If it holds text: UTF-8.
  bool integers = false;             ///< Its type is an integer or boolean one.
};

/// The array of a .npy file, or all those of a .npz file. Pickled objects are refused.
TRAINER_API std::vector<Array> read_arrays(const std::filesystem::path& file);

}  // namespace trainer
