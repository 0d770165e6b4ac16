#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace reference {

/// A dense row-major array of doubles.
struct Array {
  Array() = default;
  /// Zeros.
  explicit Array(std::vector<int> extents);
  Array(std::vector<int> extents, std::vector<double> elements);

  /// The elements of row `index` of the first axis.
  double* row(int index) { return values.data() + values.size() / shape[0] * index; }
  const double* row(int index) const { return values.data() + values.size() / shape[0] * index; }
  /// The features of one step of one sequence.
  double* at(int step, int sequence) { return row(step) + width() * sequence; }
  const double* at(int step, int sequence) const { return row(step) + width() * sequence; }
  int width() const { return shape.size() > 2 ? shape[2] : 1; }

  std::vector<int> shape;
  std::vector<double> values;
  bool ids = false;  ///< Whole numbers, which the library takes as int32.
};

/// What an operation is given, or what it gives. "d_x" is the gradient of "x".
using Arrays = std::map<std::string, Array>;

/// Throws if there is no such array.
const Array& get(const Arrays& arrays, const std::string& name);
/// The array if there is one, and otherwise one of that shape filled with `value`.
Array get_or(const Arrays& arrays, const std::string& name, const std::vector<int>& shape, double value = 0);
/// The lengths of a field: "target_lengths" for "target" if given, or else "lengths", or else all full.
std::vector<int> lengths_of(const Arrays& given, const std::string& field = "input");
/// The arrays whose names start with `prefix` or "d_" + `prefix`, without it; and the reverse.
Arrays without_prefix(const Arrays& arrays, const std::string& prefix);
Arrays with_prefix(const Arrays& arrays, const std::string& prefix);

/// |found - expected| / |expected| in the Euclidean norm. Infinite if the sizes differ, if anything is NaN,
/// or if zeros were expected and not found.
double relative_error(const Array& found, const Array& expected);

/// Seeded arrays, the same on every platform.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// From `low` to `high`, both included.
  int integer(int low, int high);
  /// Between -scale and scale; each is exactly a float.
  Array uniform(const std::vector<int>& shape, double scale = 1);
  Array integers(const std::vector<int>& shape, int low, int high);

 private:
  std::uint32_t next();

  std::uint64_t state_;
};

Array id_list(const std::vector<int>& ids);

/// A file written by make_pytorch_cases.py.
struct StoredCase {
  Arrays given;
  Arrays expected;
};
StoredCase read_case(const std::string& path);

}  // namespace reference
