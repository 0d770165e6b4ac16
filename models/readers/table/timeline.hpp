#pragma once

#include <vector>

#include <trainer/sequence_data.hpp>

#include "table/dates.hpp"
#include "text/text_file.hpp"

namespace trainer::internal {

/// Appends a step. Among dates with a zone, those without one count as UTC.
void add_time(Timeline& timeline, const Date& date);

/// Whether three or more dates follow each other at one distance in days or in months, in either direction.
bool is_evenly_spaced(std::vector<double> times);

/// Finds the usual step of times that are in order within each sequence, and warns of gaps and repeats.
void measure_timeline(SequenceData& data, TextFile& file);

}  // namespace trainer::internal
