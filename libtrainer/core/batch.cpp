#include <algorithm>
#include <limits>
#include <utility>

#include <trainer/batch.hpp>
#include <trainer/detail/messages.hpp>

namespace trainer {

Batch::Batch(Sequences input) { set("input", std::move(input)); }

Batch::Batch(Sequences input, Sequences target) : Batch(std::move(input)) {
  set("target", std::move(target));
}

Batch& Batch::set(std::string_view name, Sequences sequences) {
  const Shape given = sequences.values.shape();
  const auto check = [&](bool holds, const auto&... why) {
    require(holds, "the batch's field \"", name, "\" of shape ", given, " ", why...);
  };
  const bool ids = sequences.values.dtype() == DType::int32;
  if (ids && given.rank() == 1) sequences.values = sequences.values.reshaped({1, given[0]});
  if (!ids && given.rank() == 2) sequences.values = sequences.values.reshaped({1, given[0], given[1]});

  const Shape& shape = sequences.values.shape();
  check(shape.rank() == 3 || (ids && shape.rank() == 2),
        "must be float [steps, batch, features] or int32 [steps, batch]");
  check(shape.elements() > 0, "is empty; give empty sequences one step of padding and a length of 0");
  constexpr std::int64_t most = std::numeric_limits<int>::max() / 2;
  check(shape[0] * shape[1] <= most && shape[2] <= most, "is too large; use smaller batches");
  const Tensor& lengths = sequences.lengths;
  check(!lengths || (lengths.dtype() == DType::int32 && lengths.shape() == Shape{shape[1]}),
        "needs int32 lengths of shape [", shape[1], "], not ", lengths.shape());
  check(lengths.location() != Location::deferred, "can't have deferred lengths");

  for (const auto& [other, field] : fields_) {
    check(other == name || field.batch() == sequences.batch(), "has ", sequences.batch(),
          " sequences, but \"", other, "\" has ", field.batch());
  }
  const auto existing = std::ranges::find(fields_, name, &Field::first);
  (existing != fields_.end() ? *existing : fields_.emplace_back(name, Sequences())).second =
      std::move(sequences);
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
  require(field != nullptr, "the batch has no field \"", name, "\"");
  return *field;
}

}  // namespace trainer
