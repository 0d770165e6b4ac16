#include <algorithm>
#include <cmath>
#include <numeric>

#include <trainer/detail/concat.hpp>
#include <trainer/error.hpp>

#include "common/split_sizes.hpp"

namespace trainer::internal {

using detail::concat;

std::array<std::size_t, 3> split_sizes(const TrainJob& job, std::size_t total,
                                       std::array<double, 2> fractions, std::string_view items) {
  std::vector<double> split = job.reading.split;
  if (split.empty()) {
    // One who brings a validation file wants all of the data file trained on.
    const double valid = job.valid.empty() ? fractions[0] : 0;
    const double test = job.valid.empty() && job.test.empty() ? fractions[1] : 0;
    split = {1 - valid - test, valid, test};
  }
  const double sum = std::accumulate(split.begin(), split.end(), 0.0);
  const bool shares = sum <= 1 + 1e-9;
  const auto sound = [&](double part) { return part >= 0 && (shares || part == std::floor(part)); };
  if (split.size() > 3 || !(split[0] > 0) || !std::all_of(split.begin(), split.end(), sound)) {
    throw InvalidArgument(
        "--split takes TRAIN,VALID,TEST as fractions that add up to 1 or less, or as counts");
  }
  split.resize(3);
  if ((split[1] > 0 && !job.valid.empty()) || (split[2] > 0 && !job.test.empty())) {
    throw InvalidArgument("--split must give 0 to a part that --valid or --test names a file for");
  }
  if (!shares && sum > static_cast<double>(total)) {
    throw InvalidArgument(concat("--split asks for ", sum, ' ', items, ", but ", job.data, " has ", total));
  }

  std::array<std::size_t, 3> sizes{};
  for (std::size_t part = 0; part < 3; ++part) {
    const double size = shares ? std::round(split[part] * total) : split[part];
    sizes[part] = split[part] > 0 ? std::max<std::size_t>(1, size) : 0;
  }
  if (sizes[1] + sizes[2] >= total) {
    throw DataError(concat(job.data, " has too few ", items, " to split: ", total,
                           "; give more data, a file with --valid, or --split 1,0,0"));
  }
  const std::size_t rest = total - sizes[1] - sizes[2];
  sizes[0] = shares && sum > 1 - 1e-9 ? rest : std::min(sizes[0], rest);
  return sizes;
}

}  // namespace trainer::internal
