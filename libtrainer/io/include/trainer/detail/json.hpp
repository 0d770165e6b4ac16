#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <trainer/error.hpp>

namespace trainer::detail {

/// A JSON value that is quick to compile, so that only one file includes the parser. Objects keep their
/// order. Reading what is absent or of another type throws DataError.
class TRAINER_API Json {
 public:
  Json();
  Json(const Json&);
  Json(Json&&) noexcept;
  Json& operator=(const Json&);
  Json& operator=(Json&&) noexcept;
  ~Json();

  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  /// Infinity and NaN are written as null, and null is read as NaN.
  template <class T>
    requires std::is_arithmetic_v<T>
  Json(T value)
      : Json(std::same_as<T, bool> ? Kind::boolean
             : std::integral<T>    ? Kind::integer
                                   : Kind::real) {
    real_ = static_cast<double>(value);
    single_ = std::same_as<T, float>;
    if constexpr (std::integral<T>) integer_ = static_cast<std::int64_t>(value);
  }
  template <class T>
  Json(const std::vector<T>& items) : Json(Kind::array) {
    for (const T& item : items) push(item);
  }
  static Json array() { return Json(Kind::array); }
  static Json object() { return Json(Kind::object); }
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

  bool is_null() const { return kind_ == Kind::null; }
  bool is_text() const { return kind_ == Kind::text; }
  const Json* find(std::string_view key) const;
  const Json& operator[](std::string_view key) const;
  /// An object's keys, and the values of an object or array.
  const std::vector<std::string>& keys() const;
  const std::vector<Json>& items() const;

  /// T is a number type, bool, std::string, or a vector of those.
  template <class T>
  T as() const {
    if constexpr (std::same_as<T, std::string>) {
      return expect(Kind::text).text_;
    } else if constexpr (std::same_as<T, bool>) {
      return expect(Kind::boolean).integer_ != 0;
    } else if constexpr (std::integral<T>) {
      if (!std::in_range<T>(expect(Kind::integer).integer_)) throw DataError(dump() + " is out of range");
      return static_cast<T>(integer_);
    } else if constexpr (std::floating_point<T>) {
      if (is_null()) return std::numeric_limits<T>::quiet_NaN();
      return static_cast<T>(kind_ == Kind::integer ? real_ : expect(Kind::real).real_);
    } else {
      T values;
      for (const Json& item : expect(Kind::array).items_) values.push_back(item.as<typename T::value_type>());
      return values;
    }
  }

 private:
  enum class Kind { null, boolean, integer, real, text, array, object };
  class Builder;

  explicit Json(Kind kind);
  const Json& expect(Kind kind) const;
  void write(std::string& out, int depth) const;

  Kind kind_ = Kind::null;
  bool single_ = false;  // a float, to be written with no more digits than it has
  std::int64_t integer_ = 0;
  double real_ = 0;
  std::string text_;
  std::vector<std::string> keys_;
  std::vector<Json> items_;
};

}  // namespace trainer::detail
