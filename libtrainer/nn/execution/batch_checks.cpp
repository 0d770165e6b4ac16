#include "internal/batch_checks.hpp"

#include <trainer/detail/concat.hpp>

#include "internal/deferred.hpp"

namespace trainer::internal {
namespace {

using detail::concat;

void check_lengths(const std::string& name, const Sequences& field) {
  if (field.lengths.location() != Location::host) return;
  const auto lengths = field.lengths.values<std::int32_t>();
  for (std::size_t sequence = 0; sequence < lengths.size(); ++sequence) {
    if (lengths[sequence] >= 0 && lengths[sequence] <= field.steps()) continue;
    throw InvalidArgument(concat("sequence ", sequence, " of \"", name, "\" has length ", lengths[sequence],
                                 "; it must be from 0 to the ", field.steps(), " steps of the batch"));
  }
}

void check_ids(const Batch& batch, const Demands::Ids& demand) {
  const Sequences& field = batch[demand.field];
  const Tensor lengths = demand.lengths_field.empty() ? Tensor() : batch[demand.lengths_field].lengths;
  if (field.values.location() == Location::device || lengths.location() != Location::host) return;
  const Rows rows = rows_of(field.values.shape(), lengths);
  const int width = field.features();
  if (ids_surely_within(field.values, rows, demand.lowest, demand.limit)) return;
  const Tensor ids = materialize(field.values);
  const std::int32_t* id = ids.data<std::int32_t>();
  for (int step = 0; step < rows.steps; ++step) {
    for (int sequence = 0; sequence < rows.batch; ++sequence, id += width) {
      for (int i = 0; i < width && rows.is_real(step, sequence); ++i) {
        if (id[i] >= demand.lowest && id[i] < demand.limit) continue;
        throw InvalidArgument(concat("the ", demand.noun, " ", id[i], " at step ", step, " of sequence ",
                                     sequence, " of \"", demand.field, "\" must be from ", demand.lowest,
                                     " to ", demand.limit - 1));
      }
    }
  }
}

}  // namespace

void check_batch(const Batch& batch, const Demands& demands) {
  if (batch.size() > demands.max_sequences) {
    throw InvalidArgument(concat("the batch has ", batch.size(),
                                 " sequences, but a layer carries the state of ", demands.max_sequences,
                                 "; raise its carried_sequences"));
  }
  for (const auto& [name, field] : batch.fields()) check_lengths(name, field);
  for (const Demands::Ids& demand : demands.ids) check_ids(batch, demand);
}

}  // namespace trainer::internal
