#pragma once

#include <stdexcept>

#include <trainer/detail/export.hpp>

namespace trainer {

/// The base of all that the library throws. A message names the cause and the remedy, and the objects
/// involved stay usable.
class TRAINER_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong option, shape, label or length.
class TRAINER_API InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// An input file is missing, malformed, ambiguous or corrupt.
class TRAINER_API DataError : public Error {
 public:
  using Error::Error;
};

/// The operating system refused a write or another request.
class TRAINER_API IoError : public Error {
 public:
  using Error::Error;
};

/// The work doesn't fit the memory limit, the device or the host.
class TRAINER_API OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// A device, engine, precision or library that was asked for by name can't be used here.
class TRAINER_API Unavailable : public Error {
 public:
  using Error::Error;
};

/// CUDA or one of its libraries reported a failure.
class TRAINER_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// Gradients stayed infinite or NaN for many steps in a row.
class TRAINER_API Diverged : public Error {
 public:
  using Error::Error;
};

}  // namespace trainer
