#include <trainer/detail/concat.hpp>
#include <trainer/group.hpp>

#include "internal/reducer.hpp"
#include "internal/shared_library.hpp"

namespace trainer {
namespace {

internal::JoinFunction* load_module() {
  try {
    return internal::SharedLibrary(internal::module_path("libtrainer_mpi.so"))
        .symbol<internal::JoinFunction>("trainer_mpi_join");
  } catch (const Unavailable& missing) {
    throw Unavailable(detail::concat("distributed training needs MPI (", missing.what(),
                                     "); install Open MPI with its headers, and build again"));
  }
}

}  // namespace

Group::Group(const GroupOptions& options)
    : options_(options), communicator_(load_module()(TRAINER_VERSION, options.communicator)) {
  if (!communicator_)
    throw Unavailable("the MPI module is of another version than the library; reinstall both");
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
