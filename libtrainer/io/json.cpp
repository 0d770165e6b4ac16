#include <charconv>
#include <cmath>

#include <nlohmann/json.hpp>

#include <trainer/detail/json.hpp>
#include <trainer/detail/messages.hpp>

namespace trainer::detail {
namespace {

using Node = nlohmann::ordered_json;
using Type = Node::value_t;

const Node& expect(const Node& node, Type type, const char* wanted) {
  if (node.type() == type) return node;  // NOLINT(bugprone-return-const-ref-from-parameter): of a tree
  const char* names[] = {"null", "an object", "a list", "text", "true or false", "a whole number"};
  const auto found = static_cast<std::size_t>(node.type());
  throw DataError(
      concat("found ", found < std::size(names) ? names[found] : "a number", " where ", wanted, " belongs"));
}

// nlohmann allocates while it destroys a container that holds something, so a lack of memory would end the
// process there. Hence trees are emptied from the leaves up, and are only ever built in place.
void empty(Node& node) noexcept {  // NOLINT(bugprone-exception-escape): its iterators are all valid
  if (!node.is_structured()) return;
  for (Node& child : node) empty(child);
  node.clear();
}

/// A new null at the end of an array or object. It seeks no equal key, which would make parsing quadratic.
Node& append(Node& container, std::string_view key = {}) {
  if (container.is_array()) return container.get_ref<Node::array_t&>().emplace_back();
  auto& members = container.get_ref<Node::object_t&>();
  if (members.size() == members.capacity()) {  // left to itself, it would grow by copying every subtree
    Node::object_t larger;
    larger.reserve(2 * members.size() + 1);
    for (const auto& member : members) larger.emplace_back(member.first, nullptr);
    for (std::size_t i = 0; i < members.size(); ++i) larger.data()[i].second.swap(members.data()[i].second);
    members.swap(larger);
  }
  return members.emplace_back(key, nullptr).second;
}

void copy(const Node& from, Node& to) {
  to = from.is_structured() ? Node(from.type()) : from;
  if (!from.is_structured()) return;
  for (auto part = from.begin(); part != from.end(); ++part)
    copy(*part, append(to, from.is_object() ? part.key() : ""));
}

/// Checkpoints hold hashes of this text, so a number must keep the form of to_chars, which nlohmann's differs
/// from.
void write(const Node& node, std::string& out, int depth) {
  const auto new_line = [&](int level) {
    if (depth >= 0 && !node.empty()) out.append("\n").append(2 * static_cast<std::size_t>(level), ' ');
  };
  if (node.is_number_float() && std::isfinite(node.get<double>())) {
    char digits[32];
    out.append(digits, std::to_chars(digits, std::end(digits), node.get<double>()).ptr);
  } else if (!node.is_structured()) {
    out += node.dump(-1, ' ', false, Node::error_handler_t::replace);
  } else {
    out += node.is_object() ? '{' : '[';
    for (auto part = node.begin(); part != node.end(); ++part) {
      if (part != node.begin()) out += ',';
      new_line(depth + 1);
      if (node.is_object()) {
        write(part.key(), out, depth);
        out += depth >= 0 ? ": " : ":";
      }
      write(*part, out, depth >= 0 ? depth + 1 : -1);
    }
    new_line(depth);
    out += node.is_object() ? '}' : ']';
  }
}

/// Receives the parser's events. It bounds the nesting, which the recursions above rely on.
struct Builder {
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  /// Only for those with a minus sign, which a zero is to keep.
  bool number_integer(std::int64_t value) { return value != 0 ? add(value) : add(-0.0); }
  bool number_unsigned(std::uint64_t value) {
    return std::in_range<std::int64_t>(value) ? add(static_cast<std::int64_t>(value))
                                              : add(static_cast<double>(value));
  }
  /// The parser puts one byte of the locale's decimal mark into the text, and misreads it if the mark has
  /// more.
  bool number_float(double value, std::string text) {
    if (const std::size_t mark = text.find_first_not_of("0123456789+-eE"); mark != std::string::npos)
      text[mark] = '.';
    std::from_chars(text.data(), text.data() + text.size(), value);
    return add(value);
  }
  bool string(std::string& text) { return add(std::move(text)); }
  static bool binary(const Node::binary_t& /*bytes*/) { return false; }
  bool start_object(std::size_t /*size*/) { return add(Type::object); }
  bool start_array(std::size_t /*size*/) { return add(Type::array); }
  bool end_object() {
    open.pop_back();
    return true;
  }
  bool end_array() { return end_object(); }
  bool key(const std::string& name) {
    next = &append(*open.back(), name);
    return true;
  }
  static bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& /*why*/) {
    throw DataError(concat("the JSON is malformed at byte ", position));
  }

  bool add(Node value) {
    if (!open.empty() && open.back()->is_array()) next = &append(*open.back());
    next->swap(value);
    if (next->is_structured()) open.push_back(next);
    require<DataError>(open.size() <= 200, "the JSON is nested more than 200 deep");
    return true;
  }

  Node* next;
  std::vector<Node*> open;
};

}  // namespace

struct JsonTree {
  struct Root {
    ~Root() { empty(node); }
    Node node;
  };

  static Json make(Node leaf) {
    const auto root = std::make_shared<Root>();
    root->node.swap(leaf);
    return part(root, root->node);
  }
  static Json part(const std::shared_ptr<void>& owner, const Node& node) {
    Json json;
    json.node_ = {owner, const_cast<Node*>(&node)};
    return json;
  }
  static const Node& read(const Json& json) {
    static const Node null;
    return json.node_ ? *static_cast<const Node*>(json.node_.get()) : null;
  }
  /// The value's node, in a tree that no other value shares.
  static Node& own(Json& json) {
    if (json.node_.use_count() != 1) {
      Json fresh = make(nullptr);
      copy(read(json), own(fresh));
      json = std::move(fresh);
    }
    return *static_cast<Node*>(json.node_.get());
  }
};

constexpr auto read = JsonTree::read;

Json::Json(std::string_view text) : Json(JsonTree::make(std::string(text))) {}
Json::Json(double number) : Json(JsonTree::make(number)) {}
Json::Json(float number) {
  char digits[32];
  double widened = number;
  std::from_chars(digits, std::to_chars(digits, std::end(digits), number).ptr, widened);
  *this = widened;
}
Json Json::boolean(bool value) { return JsonTree::make(value); }
Json Json::integer(std::int64_t value) { return JsonTree::make(value); }
Json Json::array() { return JsonTree::make(Type::array); }
Json Json::object() { return JsonTree::make(Type::object); }

Json Json::parse(std::string_view text) {
  Json json;
  Builder builder{&JsonTree::own(json)};
  Node::sax_parse(text.data(), text.data() + text.size(), &builder);
  return json;
}

std::string Json::dump(bool indented) const {
  std::string out;
  write(read(*this), out, indented ? 0 : -1);
  return out;
}

Json& Json::set(std::string_view key, Json value) {
  if (is_null()) *this = object();
  Node& added = JsonTree::own(value);
  Node& node = JsonTree::own(*this);
  const auto found = expect(node, Type::object, "an object").find(key);
  (found != node.cend() ? const_cast<Node&>(*found) : append(node, key)).swap(added);
  return *this;
}

Json& Json::push(Json value) {
  if (is_null()) *this = array();
  expect(read(*this), Type::array, "a list");
  Node& added = JsonTree::own(value);
  append(JsonTree::own(*this)).swap(added);
  return *this;
}

bool Json::is_null() const { return read(*this).is_null(); }
bool Json::is_text() const { return read(*this).is_string(); }

std::optional<Json> Json::find(std::string_view key) const {
  const Node& node = read(*this);
  const auto found = node.find(key);
  return found != node.end() ? std::optional(JsonTree::part(node_, *found)) : std::nullopt;
}

Json Json::operator[](std::string_view key) const {
  expect(read(*this), Type::object, "an object");
  if (auto value = find(key)) return std::move(*value);
  throw DataError(concat("the entry \"", key, "\" is missing"));
}

std::vector<std::string> Json::keys() const {
  std::vector<std::string> keys;
  for (auto& member : members()) keys.push_back(std::move(member.first));
  return keys;
}

std::vector<Json> Json::items() const {
  const Node& node = read(*this);
  std::vector<Json> items;
  for (const Node& item : node.is_object() ? node : expect(node, Type::array, "a list"))
    items.push_back(JsonTree::part(node_, item));
  return items;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  std::vector<std::pair<std::string, Json>> members;
  for (const auto& member : expect(read(*this), Type::object, "an object").items())
    members.emplace_back(member.key(), JsonTree::part(node_, member.value()));
  return members;
}

std::string Json::as_text() const { return expect(read(*this), Type::string, "text"); }
bool Json::as_boolean() const { return expect(read(*this), Type::boolean, "true or false"); }
std::int64_t Json::as_integer() const { return expect(read(*this), Type::number_integer, "a whole number"); }

double Json::as_real() const {
  const Node& node = read(*this);
  return node.is_null()
             ? NAN
             : (node.is_number() ? node : expect(node, Type::number_float, "a number")).get<double>();
}

std::vector<Json> Json::as_list() const {
  expect(read(*this), Type::array, "a list");
  return items();
}

}  // namespace trainer::detail
