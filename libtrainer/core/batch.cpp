#include <limits>
#include <utility>

#include <trainer/batch.hpp>
#include <trainer/detail/concat.hpp>

namespace trainer {

using detail::concat;

Batch::Batch(Sequences input) { set("input", std::move(input)); }

Batch::Batch(Sequences input, Sequences target) : Batch(std::move(input)) {
  set("target", std::move(target));
}

Batch& Batch::set(std::string_view name, Sequences sequences) {
  const Shape given = sequences.values.shape();
  const auto refuse = [&](const auto&... why) {
    throw InvalidArgument(
        concat("the batch's field \"", name, "\" of shape ", given.to_string(), " ", why...));
  };
  const bool ids = sequences.values.dtype() == DType::int32;
  if (ids && given.rank() == 1) sequences.values = sequences.values.reshaped({1, given[0]});
  if (!ids && given.rank() == 2) sequences.values = sequences.values.reshaped({1, given[0], given[1]});

  const Shape& shape = sequences.values.shape();
  if (shape.rank() != 3 && !(ids && shape.rank() == 2)) {
    refuse("must be float [steps, batch, features] or int32 [steps, batch]");
  }
  if (shape.elements() == 0) refuse("is empty; give empty sequences one step of padding and a length of 0");
  constexpr std::int64_t most = std::numeric_limits<int>::max() / 2;
  if (shape[0] * shape[1] > most || shape[2] > most) refuse("is too large; use smaller batches");
  const Tensor& lengths = sequences.lengths;
  if (lengths && (lengths.dtype() != DType::int32 || lengths.shape() != Shape{shape[1]})) {
    refuse("needs int32 lengths of shape [", shape[1], "], not ", lengths.shape().to_string());
  }
  if (lengths.location() == Location::deferred) refuse("can't have deferred lengths");

  Sequences* existing = nullptr;
  for (auto& [other, field] : fields_) {
    if (other == name) {
      existing = &field;
    } else if (field.batch() != sequences.batch()) {
      refuse("has ", sequences.batch(), " sequences, but \"", other, "\" has ", field.batch());
    }
  }
  if (existing != nullptr) {
    *existing = std::move(sequences);
  } else {
    fields_.emplace_back(name, std::move(sequences));
  }
  return *this;
}

const Sequences* Batch::find(std::string_view name) const {
  for (const auto& [other, field] : fields_) {
    if (other == name) return &field;
  }
  return nullptr;
}

const Sequences& Batch::operator[](std::string_view name) const {
  const Sequences* field = find(name);
  if (field == nullptr) throw InvalidArgument(concat("the batch has no field \"", name, "\""));
  return *field;
}

}  // namespace trainer
