#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <trainer/error.hpp>

namespace trainer::detail {

/// A value in an nlohmann::ordered_json tree, whose header takes seconds to compile and so stays in json.cpp.
/// Copies and parts share the tree until one of them is changed. Objects keep their order. Reading what is
/// absent or of another type throws DataError.
class TRAINER_API Json {
 public:
  Json() = default;
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  /// Infinity and NaN are written as null, and null is read as NaN. A float gets no more digits than it has.
  Json(double number);
  Json(float number);
  template <std::integral T>
  Json(T value)
      : Json(std::same_as<T, bool> ? boolean(value != 0) : integer(static_cast<std::int64_t>(value))) {}
  template <class T>
  Json(const std::vector<T>& items) : Json(array()) {
    for (const T& item : items) push(item);
  }
  static Json array();
  static Json object();
  /// From pairs of key and value.
  static Json object(const auto& entries) {
    Json json = object();
    for (const auto& [key, value] : entries) json.set(key, value);
    return json;
  }

  static Json parse(std::string_view text);
  /// On one line, or indented for people.
  std::string dump(bool indented = false) const;

  /// Both start an object or array if this is null, and return it, so that calls chain.
  Json& set(std::string_view key, Json value);
  Json& push(Json value);

  bool is_null() const;
  bool is_text() const;
  std::optional<Json> find(std::string_view key) const;
  Json operator[](std::string_view key) const;
  /// An object's keys, and the values of an object or array.
  std::vector<std::string> keys() const;
  std::vector<Json> items() const;
  std::vector<std::pair<std::string, Json>> members() const;

  /// T is a number type, bool, std::string, or a vector of those.
  template <class T>
  T as() const {
    if constexpr (std::same_as<T, std::string>) {
      return as_text();
    } else if constexpr (std::same_as<T, bool>) {
      return as_boolean();
    } else if constexpr (std::integral<T>) {
      if (!std::in_range<T>(as_integer())) throw DataError(dump() + " is out of range");
      return static_cast<T>(as_integer());
    } else if constexpr (std::floating_point<T>) {
      return static_cast<T>(as_real());
    } else {
      T values;
      for (const Json& item : as_list()) values.push_back(item.as<typename T::value_type>());
      return values;
    }
  }

 private:
  friend struct JsonTree;

  static Json boolean(bool value);
  static Json integer(std::int64_t value);
  std::string as_text() const;
  bool as_boolean() const;
  std::int64_t as_integer() const;
  double as_real() const;
  std::vector<Json> as_list() const;

  std::shared_ptr<void> node_;  // it owns the whole tree; none stands for null
};

}  // namespace trainer::detail
