#pragma once

#include "internal/reducer.hpp"

namespace trainer::internal {

/// The MPI module's one exported function, trainer_mpi_join. It takes the library's version and
/// GroupOptions::communicator, and returns a new Communicator, or null if the module is of another version.
using JoinFunction = Communicator*(const char* version, const void* communicator);

}  // namespace trainer::internal
