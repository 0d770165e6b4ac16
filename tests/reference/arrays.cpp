#include "reference/arrays.hpp"

#include <cmath>
#include <fstream>
#include <limits>
#include <stdexcept>
#include <utility>

namespace reference {

Array::Array(std::vector<int> extents) : shape(std::move(extents)) {
  std::size_t count = 1;
  for (const int extent : shape) count *= extent;
  values.resize(count);
}

Array::Array(std::vector<int> extents, std::vector<double> elements)
    : shape(std::move(extents)), values(std::move(elements)) {}

const Array& get(const Arrays& arrays, const std::string& name) {
  const auto found = arrays.find(name);
  if (found == arrays.end()) throw std::out_of_range("no array is named " + name);
  return found->second;
}

Array get_or(const Arrays& arrays, const std::string& name, const std::vector<int>& shape, double value) {
  if (arrays.contains(name)) return get(arrays, name);
  Array filled(shape);
  filled.values.assign(filled.values.size(), value);
  return filled;
}

std::vector<int> lengths_of(const Arrays& given, const std::string& field) {
  const std::vector<int>& shape = get(given, field).shape;
  const std::string name = given.contains(field + "_lengths") ? field + "_lengths" : "lengths";
  const Array lengths = get_or(given, name, {shape[1]}, shape[0]);
  return {lengths.values.begin(), lengths.values.end()};
}

Arrays without_prefix(const Arrays& arrays, const std::string& prefix) {
  Arrays renamed;
  for (const auto& [name, array] : arrays) {
    if (name.starts_with(prefix)) renamed[name.substr(prefix.size())] = array;
    if (name.starts_with("d_" + prefix)) renamed["d_" + name.substr(2 + prefix.size())] = array;
  }
  return renamed;
}

Arrays with_prefix(const Arrays& arrays, const std::string& prefix) {
  Arrays renamed;
  for (const auto& [name, array] : arrays) {
    renamed[std::string(name).insert(name.starts_with("d_") ? 2 : 0, prefix)] = array;
  }
  return renamed;
}

double relative_error(const Array& found, const Array& expected) {
  constexpr double failed = std::numeric_limits<double>::infinity();
  if (found.values.size() != expected.values.size()) return failed;
  double difference = 0;
  double norm = 0;
  for (std::size_t i = 0; i < found.values.size(); ++i) {
    difference += (found.values[i] - expected.values[i]) * (found.values[i] - expected.values[i]);
    norm += expected.values[i] * expected.values[i];
  }
  if (std::isnan(difference)) return failed;
  return difference == 0 ? 0 : std::sqrt(difference / norm);
}

std::uint32_t Random::next() {
  state_ = state_ * 6364136223846793005ULL + 1442695040888963407ULL;  // Knuth's MMIX generator
  return static_cast<std::uint32_t>(state_ >> 32U);
}

int Random::integer(int low, int high) { return low + static_cast<int>(next() % (high - low + 1)); }

Array Random::uniform(const std::vector<int>& shape, double scale) {
  Array drawn(shape);
  for (double& value : drawn.values) value = static_cast<float>((next() / 2147483648.0 - 1) * scale);
  return drawn;
}

Array Random::integers(const std::vector<int>& shape, int low, int high) {
  Array drawn(shape);
  for (double& value : drawn.values) value = integer(low, high);
  drawn.ids = true;
  return drawn;
}

Array id_list(const std::vector<int>& ids) {
  Array list({static_cast<int>(ids.size())}, {ids.begin(), ids.end()});
  list.ids = true;
  return list;
}

StoredCase read_case(const std::string& path) {
  std::ifstream file(path);
  StoredCase stored;
  std::string role;
  std::string name;
  std::string type;
  for (std::size_t rank = 0; file >> role >> name >> type >> rank;) {
    std::vector<int> shape(rank);
    for (int& extent : shape) file >> extent;
    Array array(shape);
    std::string number;  // streams don't read "nan"
    for (double& value : array.values) value = file >> number ? std::stod(number) : 0;
    if (!file) break;
    array.ids = type == "int";
    (role == "given" ? stored.given : stored.expected)[name] = std::move(array);
  }
  if (!file.eof() || stored.expected.empty()) throw std::runtime_error("can't read the case " + path);
  return stored;
}

}  // namespace reference
