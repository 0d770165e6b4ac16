#include <algorithm>
#include <charconv>
#include <cmath>

#include <nlohmann/json.hpp>

#include <trainer/detail/json.hpp>

namespace trainer::detail {

/// Receives the parser's events. It bounds the nesting, which the recursive members of Json rely on.
class Json::Builder {
 public:
  Json root;

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return std::in_range<std::int64_t>(value) ? add(value) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(const std::string& text) { return add(text); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(Json::object()); }
  bool start_array(std::size_t /*size*/) { return open(Json::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(const std::string& key) {
    open_.back().keys_.push_back(key);
    return true;
  }
  static bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& /*why*/) {
    throw DataError("the JSON is malformed at byte " + std::to_string(position));
  }

 private:
  bool add(Json value) {
    (open_.empty() ? root : open_.back().items_.emplace_back()) = std::move(value);
    return true;
  }
  bool open(Json container) {
    if (open_.size() == 200) throw DataError("the JSON is nested more than 200 deep");
    open_.push_back(std::move(container));
    return true;
  }
  bool close() {
    Json container = std::move(open_.back());
    open_.pop_back();
    return add(std::move(container));
  }

  std::vector<Json> open_;
};

Json::Json() = default;
Json::Json(const Json&) = default;
Json::Json(Json&&) noexcept = default;
Json& Json::operator=(const Json&) = default;
Json& Json::operator=(Json&&) noexcept = default;
Json::~Json() = default;
Json::Json(Kind kind) : kind_(kind) {}
Json::Json(std::string_view text) : kind_(Kind::text), text_(text) {}

Json Json::parse(std::string_view text) {
  Builder builder;
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return std::move(builder.root);
}

std::string Json::dump(bool indented) const {
  std::string out;
  write(out, indented ? 0 : -1);
  return out;
}

void Json::write(std::string& out, int depth) const {
  const auto quote = [&](const std::string& text) {
    out += nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  };
  const auto new_line = [&](int level) {
    if (depth >= 0 && !items_.empty()) out.append("\n").append(2 * static_cast<std::size_t>(level), ' ');
  };
  if (kind_ == Kind::text) {
    quote(text_);
  } else if (kind_ == Kind::boolean) {
    out += integer_ != 0 ? "true" : "false";
  } else if (kind_ == Kind::integer) {
    out += std::to_string(integer_);
  } else if (kind_ == Kind::null || !std::isfinite(real_)) {
    out += "null";
  } else if (kind_ == Kind::real) {
    char digits[32];
    char* const end = digits + sizeof digits;
    out.append(digits, single_ ? std::to_chars(digits, end, static_cast<float>(real_)).ptr
                               : std::to_chars(digits, end, real_).ptr);
  } else {
    out += kind_ == Kind::object ? '{' : '[';
    for (std::size_t i = 0; i < items_.size(); ++i) {
      if (i > 0) out += ',';
      new_line(depth + 1);
      if (kind_ == Kind::object) {
        quote(keys_[i]);
        out += depth >= 0 ? ": " : ":";
      }
      items_[i].write(out, depth >= 0 ? depth + 1 : -1);
    }
    new_line(depth);
    out += kind_ == Kind::object ? '}' : ']';
  }
}

Json& Json::set(std::string_view key, Json value) {
  if (is_null()) kind_ = Kind::object;
  const auto place = static_cast<std::size_t>(std::find(keys().begin(), keys().end(), key) - keys().begin());
  if (place == keys_.size()) {
    keys_.emplace_back(key);
    items_.emplace_back();
  }
  items_[place] = std::move(value);
  return *this;
}

Json& Json::push(Json value) {
  if (is_null()) kind_ = Kind::array;
  expect(Kind::array);
  items_.push_back(std::move(value));
  return *this;
}

const Json* Json::find(std::string_view key) const {
  const auto found = std::find(keys_.begin(), keys_.end(), key);
  return found == keys_.end() ? nullptr : &items_[found - keys_.begin()];
}

const Json& Json::operator[](std::string_view key) const {
  const Json* value = expect(Kind::object).find(key);
  if (value == nullptr) throw DataError("the entry \"" + std::string(key) + "\" is missing");
  return *value;
}

const std::vector<std::string>& Json::keys() const { return expect(Kind::object).keys_; }

const std::vector<Json>& Json::items() const {
  return kind_ == Kind::object ? items_ : expect(Kind::array).items_;
}

const Json& Json::expect(Kind kind) const {
  if (kind_ == kind) return *this;
  const char* names[] = {"null", "true or false", "a whole number", "a number",
                         "text", "a list",        "an object"};
  throw DataError(std::string("found ") + names[static_cast<int>(kind_)] + " where " +
                  names[static_cast<int>(kind)] + " belongs");
}

}  // namespace trainer::detail
