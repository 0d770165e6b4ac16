#pragma once

#include <cstdint>
#include <vector>

#include <trainer/sequence_data.hpp>

#include "table/roles.hpp"

// From a table's rows to its sequences.
namespace trainer::internal {

/// The sequence that a row's ids name, which is added to data.ids and data.id_columns if it is new.
std::uint32_t sequence_of(const Cells& cells, const Indices& ids, SequenceData& data);
/// Brings each sequence's rows together, in the order of time. `owners` has each row's sequence, if there are
/// ids.
void group_rows(SequenceData& data, std::size_t rows, const std::vector<std::uint32_t>& owners,
                TextFile& file);
/// From a label a row to one a sequence, unless they are meant for each step.
void settle_labels(SequenceData& data, TextFile& file);
/// Targets that never change within a sequence are the sequence's, unless the options say otherwise.
void settle_targets(SequenceData& data, const TextFile& file);

}  // namespace trainer::internal
