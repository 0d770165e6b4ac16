#pragma once

#include <cstddef>
#include <vector>

#include <trainer/sequence_data.hpp>

namespace trainer::internal {

/// Puts the rows of `earlier` before each series of `data` that continues one there, and adds their number to
/// that series' entry in `added`. Series are matched by name, or without names by position.
///
/// A series with times continues one that reaches up to its start, with no longer gap than that one has
/// itself. One without times continues its namesake, unless it holds that one's rows again. Both are as the
/// reader gave them, with the same columns, though `data` may lack the targets.
void prepend_history(const SequenceData& earlier, SequenceData& data, std::vector<std::size_t>& added);

}  // namespace trainer::internal
