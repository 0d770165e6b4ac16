#include "internal/deferred.hpp"
#include "internal/pass_state.hpp"

namespace trainer::internal {
namespace {

void check_lengths(const std::string& name, const Sequences& field) {
  if (field.lengths.location() != Location::host) return;
  const auto lengths = field.lengths.values<std::int32_t>();
  for (std::size_t sequence = 0; sequence < lengths.size(); ++sequence) {
    require(lengths[sequence] >= 0 && lengths[sequence] <= field.steps(), "sequence ", sequence, " of \"",
            name, "\" has length ", lengths[sequence], "; it must be from 0 to the ", field.steps(),
            " steps of the batch");
  }
}

void check_ids(const Batch& batch, const Demands::Ids& demand) {
  const Sequences& field = batch[demand.field];
  const Tensor lengths = demand.lengths_field.empty() ? Tensor() : batch[demand.lengths_field].lengths;
  if (field.values.location() == Location::device || lengths.location() != Location::host) return;
  if (field.lengths.location() != Location::host || (demand.has_computed_lengths && !field.lengths)) return;
  const Rows own = rows_of(field), rows = lengths ? rows_of(field.values.shape(), lengths) : own;
  const int width = field.features();
  if (ids_surely_within(field.values, rows, demand.lowest, demand.limit)) return;
  const Tensor ids = materialize(field.values);
  const std::int32_t* id = ids.data<std::int32_t>();
  for (int step = 0; step < rows.steps; ++step) {
    for (int sequence = 0; sequence < rows.batch; ++sequence, id += width) {
      for (int i = 0; i < width && rows.is_real(step, sequence) && own.is_real(step, sequence); ++i) {
        if (id[i] >= demand.lowest && id[i] < demand.limit) continue;
        throw InvalidArgument(concat("the ", demand.noun, " ", id[i], " at step ", step, " of sequence ",
                                     sequence, " of \"", demand.field, "\" must be from ", demand.lowest,
                                     " to ", demand.limit - 1));
      }
    }
  }
}

// Where every sequence restarts, as those do that fit one window, no state is needed.
void check_all_restart(const Batch& batch) {
  const Tensor& restart = batch["restart"].values;
  if (restart.dtype() != DType::int32 || restart.shape() != Shape{1, batch.size()}) return;
  const Sequences* input = batch.find("input");
  const Rows rows = input != nullptr && input->lengths.location() == Location::host ? rows_of(*input)
                                                                                    : Rows{1, batch.size()};
  const Tensor flags = restart.location() == Location::device ? Tensor() : materialize(restart);
  for (int sequence = 0; sequence < rows.batch; ++sequence) {
    require(flags && (flags.data<std::int32_t>()[sequence] != 0 || rows.length(sequence) == 0),
            "the batch's field \"restart\" asks sequences to go on from the last batch, but no layer carries "
            "its state; set carried_sequences, or leave the field out");
  }
}

}  // namespace

void check_batch(const Batch& batch, const Demands& demands) {
  require(batch.size() <= demands.max_sequences, "the batch has ", batch.size(),
          " sequences, but a layer carries the state of ", demands.max_sequences,
          "; raise its carried_sequences");
  for (const auto& [name, field] : batch.fields()) check_lengths(name, field);
  if (demands.ignores_restart) check_all_restart(batch);
  for (const Demands::Ids& demand : demands.ids) check_ids(batch, demand);
}

}  // namespace trainer::internal
