#pragma once

#include <memory>

#include "internal/backend.hpp"

namespace trainer::internal {

/// An engine over the backend's own that trades time for memory: a training pass keeps the state at every so
/// many steps, and backward runs forward again between them. Its results differ only by the order of sums.
/// Throws as Backend::make_engine does. The backend must outlive it.
std::unique_ptr<RecurrentEngine> make_recomputing_engine(Backend& backend, const RecurrentShape& shape,
                                                         Precision precision);

}  // namespace trainer::internal
