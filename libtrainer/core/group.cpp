#include <trainer/group.hpp>

#include "internal/backend.hpp"

namespace trainer {

Group::Group(const GroupOptions& options)
    : options_(options), communicator_(internal::make_communicator(options)) {
  const internal::Communicator::Place place = communicator_->place();
  rank_ = place.rank;
  size_ = place.size;
  local_rank_ = place.local_rank;
  local_size_ = place.local_size;
}

bool Group::any(bool holds) const {
  float votes = holds ? 1 : 0;
  communicator_->sum({&votes, 1});
  return votes > 0;
}

}  // namespace trainer
