#include "c/boundary.hpp"

#include <functional>
#include <new>

namespace trainer::c {
namespace {

// Fixed, so that it can report a lack of memory, and has no destructor to run after a plug-in is unloaded.
thread_local char last_error[2048];

trainer_status fail(trainer_status status, std::string_view message) noexcept {
  last_error[message.copy(last_error, sizeof last_error - 1)] = 0;
  return status;
}

}  // namespace

trainer_status record_failure() noexcept {
  try {
    throw;
  } catch (const InvalidArgument& error) {
    return fail(TRAINER_INVALID_ARGUMENT, error.what());
  } catch (const DataError& error) {
    return fail(TRAINER_DATA_ERROR, error.what());
  } catch (const IoError& error) {
    return fail(TRAINER_IO_ERROR, error.what());
  } catch (const OutOfMemory& error) {
    return fail(TRAINER_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return fail(TRAINER_OUT_OF_MEMORY, "the host is out of memory; use a smaller batch or model");
  } catch (const Unavailable& error) {
    return fail(TRAINER_UNAVAILABLE, error.what());
  } catch (const DeviceError& error) {
    return fail(TRAINER_DEVICE_ERROR, error.what());
  } catch (const Diverged& error) {
    return fail(TRAINER_DIVERGED, error.what());
  } catch (const std::exception& error) {
    return fail(TRAINER_OTHER_ERROR, error.what());
  } catch (...) {
    return fail(TRAINER_OTHER_ERROR, "a callback threw something that is no std::exception");
  }
}

void check_size(std::size_t size, std::string_view name) {
  constexpr std::size_t largest = 4096;
  require(size > sizeof size && size <= largest && size % sizeof(std::int32_t) == 0, "the size of ", name,
          " is ", size, "; set it to the struct's sizeof");
}

void check_unknown_fields(const void* fields, std::size_t size, std::size_t known, std::string_view name) {
  const auto* bytes = static_cast<const char*>(fields);
  require(size <= known || std::all_of(bytes + known, bytes + size, std::logical_not()), name,
          " sets a field that libtrainer ", version(), " doesn't have; use a later release");
}

Sequences view(const trainer_sequences* given, std::string_view name) {
  const trainer_sequences fields = read(required(given, name), name);
  require(fields.steps >= 1 && fields.batch >= 1 && fields.features >= 0, name, " has steps = ", fields.steps,
          ", batch = ", fields.batch, " and features = ", fields.features,
          "; steps and batch must be at least 1, and features at least 0");
  require(fields.values != nullptr, "the values of ", name, " must not be null");
  const Location side = fields.on_device != 0 ? Location::device : Location::host;
  return {fields.features == 0 ? Tensor::view(static_cast<const std::int32_t*>(fields.values),
                                              {fields.steps, fields.batch}, side)
                               : Tensor::view(static_cast<const float*>(fields.values),
                                              {fields.steps, fields.batch, fields.features}, side),
          fields.lengths != nullptr ? Tensor::view(fields.lengths, {fields.batch}, side) : Tensor()};
}

Batch batch_of(const trainer_sequences* input, std::string_view role) {
  Batch batch(view(input, concat(role, "input")));
  for (const trainer_sequences* field = read(input, "input").next; field != nullptr;
       field = read(field, "a field").next) {
    const std::string_view name = required(read(field, "a field").name, "the name of a chained field");
    require(batch.find(name) == nullptr, "the field \"", name, "\" is given twice");
    batch.set(name, view(field, concat(role, name)));
  }
  return batch;
}

Batch batch_of(const trainer_sequences* input, const trainer_sequences* target, std::string_view role) {
  Batch batch = batch_of(input, role);
  if (target == nullptr && batch.fields().size() > 1) return batch;
  batch.set("target", view(target, concat(role, "target")));
  require(read(target, "target").next == nullptr, "chain further fields to the input, not to the target");
  return batch;
}

}  // namespace trainer::c

const char* trainer_last_error() { return trainer::c::last_error; }

const char* trainer_version() { return TRAINER_VERSION; }
