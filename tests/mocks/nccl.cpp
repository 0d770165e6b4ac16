// An NCCL whose call MOCK_NCCL_FAILS fails: on Open MPI's rank MOCK_NCCL_RANK, or on all if that is not set.
// As with the real one, the other ranks then wait in that call for ever. It adds nothing up.
#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

struct UniqueId {
  char bytes[128];
};

constexpr int system_error = 2;
constexpr int invalid_argument = 4;
constexpr char id_mark = 42;

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int status_of(std::string_view call) {
  if (setting("MOCK_NCCL_FAILS") != call) return 0;
  const std::string_view rank = setting("MOCK_NCCL_RANK");
  if (rank.empty() || rank == setting("OMPI_COMM_WORLD_RANK")) return system_error;
  while (true) pause();
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char* ncclGetErrorString(int status) { return status == system_error ? "planted error" : "wrong id"; }

int ncclGetUniqueId(UniqueId* id) {
  id->bytes[sizeof id->bytes - 1] = id_mark;
  return status_of(__func__);
}

int ncclCommInitRank(void** communicator, int /*ranks*/, UniqueId id, int /*rank*/) {
  static char only = 0;
  *communicator = &only;
  return id.bytes[sizeof id.bytes - 1] != id_mark ? invalid_argument : status_of(__func__);
}

int ncclAllReduce(const void* /*from*/, void* /*to*/, std::size_t /*count*/, int /*type*/, int /*operation*/,
                  void* /*communicator*/, void* /*stream*/) {
  return status_of(__func__);
}

int ncclCommDestroy(void* /*communicator*/) { return std::puts("NCCL was destroyed") < 0 ? system_error : 0; }
int ncclCommAbort(void* /*communicator*/) { return std::puts("NCCL was aborted") < 0 ? system_error : 0; }
}
// NOLINTEND(readability-identifier-naming)
