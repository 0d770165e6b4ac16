// The values that layers of one pass give each other by name, and the gradients that flow back to them.
#include <algorithm>
#include <utility>

#include "internal/layer_support.hpp"

namespace trainer::internal {

int PassState::publish(const Layer& source, const std::string& name, const Sequences& value) {
  runs[&source].linked = true;
  named.push_back({name, value, {}});
  return static_cast<int>(named.size()) - 1;
}

PassState::Found PassState::find(std::string_view name) {
  for (auto link = static_cast<int>(named.size()); link-- > 0;) {
    if (named[link].name == name) return {named[link].value, link};
  }
  const Sequences* field = batch.find(name);
  require(field != nullptr, "the batch has no field \"", name, "\", and no earlier Output has that name");
  fields_read.emplace_back(name);
  return {*field};
}

PassState::Found PassState::read(const Layer& reader, std::string_view name) {
  Found found = find(name);
  if (found.link >= 0) runs[&reader].linked = true;
  return found;
}

bool PassState::is_linked(const Layer& layer) const {
  if (named.empty()) return false;
  const auto own = runs.find(&layer);
  return (own != runs.end() && own->second.linked) ||
         std::ranges::any_of(layer.children(), [&](const auto& child) { return is_linked(*child); });
}

void PassState::add_gradient(int link, const Tensor& gradient) {
  if (link < 0) return;
  Named& own = named[link];
  require(!own.is_closed || !gradient, "a gradient reached \"", own.name,
          "\" after the backward of its source; call backward in the reverse order of forward");
  own.gradient = add(Pass(*this), {own.gradient, own.value.lengths}, {gradient, own.value.lengths}).values;
}

Tensor PassState::take_gradient(int link) {
  if (link < 0) return {};
  named[link].is_closed = true;
  return std::exchange(named[link].gradient, {});
}

void require_output_name(std::string_view of, const std::string& name) {
  require(!name.empty() && name != "output" && name != "input", of,
          " needs a name other than \"\", \"input\" and \"output\"");
}

}  // namespace trainer::internal
