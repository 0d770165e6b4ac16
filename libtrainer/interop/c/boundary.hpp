#pragma once

// What every function of the C interface does with its arguments and its failures.
#include <cxxabi.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include <trainer/trainer.h>
#include <trainer/detail/messages.hpp>
#include <trainer/model_file.hpp>

// NOLINTBEGIN(readability-identifier-naming): C's names
struct trainer_context {
  trainer::Context context;
};
struct trainer_model {
  trainer::Model model;
  trainer::Metadata metadata{};
};
// NOLINTEND(readability-identifier-naming)

namespace trainer::c {

/// Inside a catch block: keeps the exception's message for trainer_last_error() and returns its status.
trainer_status record_failure() noexcept;

trainer_status guarded(const auto& work) {
  try {
    work();
    return TRAINER_OK;
  } catch (const abi::__forced_unwind&) {
    throw;  // pthread_cancel or pthread_exit, which must reach the top of the thread
  } catch (...) {
    return record_failure();
  }
}

template <class T>
T* required(T* pointer, std::string_view name) {
  require(pointer != nullptr, name, " must not be null");
  return pointer;
}

/// Sets `*handle` to a new one with what `make` gives.
template <class Handle>
trainer_status create(Handle** handle, std::string_view name, const auto& make) {
  return guarded([&] {
    required(handle, name);
    *handle = new Handle{make()};
  });
}

/// What `make` builds from a caller's description, whose faults are those of an argument and not of a file.
auto described(const auto& make) {
  try {
    return make();
  } catch (const DataError& error) {
    throw InvalidArgument(error.what());
  }
}

inline std::span<const std::byte> bytes_of(const void* bytes, std::size_t count) {
  return {static_cast<const std::byte*>(required(bytes, "bytes")), count};
}

inline std::string_view text_or(const char* text, std::string_view otherwise) {
  return text != nullptr ? text : otherwise;
}

/// Throws unless a struct of that size could come from some release of the header.
void check_size(std::size_t size, std::string_view name);
/// Throws if the caller's struct is longer than `known` and sets anything there.
void check_unknown_fields(const void* fields, std::size_t size, std::size_t known, std::string_view name);

/// The caller's struct in this release's layout, with zeros for what it lacks. Structs end without padding,
/// or a later field would lie in bytes that earlier callers leave undefined.
template <class Struct>
Struct read(const Struct* given, std::string_view name) {
  Struct fields{};
  if (given == nullptr) return fields;
  check_size(given->size, name);
  check_unknown_fields(given, given->size, sizeof fields, name);
  std::memcpy(&fields, given, std::min(given->size, sizeof fields));
  return fields;
}

/// Fills as much as the caller's struct has. Its size must have been checked.
template <class Struct>
void write(Struct* to, Struct fields) {
  fields.size = to->size;
  std::memcpy(to, &fields, std::min(to->size, sizeof fields));
}

/// A view of the caller's arrays.
Sequences view(const trainer_sequences* given, std::string_view name);
/// A view of an input and the fields that are chained to it. `role` prefixes their names in messages.
Batch batch_of(const trainer_sequences* input, std::string_view role = {});
/// The same with a target, which may be null only if there are such fields.
Batch batch_of(const trainer_sequences* input, const trainer_sequences* target, std::string_view role = {});

}  // namespace trainer::c
