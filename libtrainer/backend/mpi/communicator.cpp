#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <future>
#include <mutex>
#include <string_view>
#include <thread>

#include <trainer/detail/messages.hpp>

#include "internal/reducer.hpp"
#include "internal/threads.hpp"

namespace trainer::internal {
namespace {

// MPI counts in int.
constexpr std::size_t max_at_once = std::size_t{1} << 30U;

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  char reason[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(status, reason, &length);
  throw IoError(concat(call, " failed: ", reason, "; end the job, and resume it from its checkpoint"));
}

#define TRAINER_MPI(function, ...) check(function(__VA_ARGS__), #function)

/// Freeing and finalising are collective, so a rank that leaves on an error does neither: it would wait for
/// ranks that wait for it.
bool may_clean_up(const HomeProcess& home) {
  int finalized = 0;
  return home.is_this_one() && std::uncaught_exceptions() == 0 && MPI_Finalized(&finalized) == MPI_SUCCESS &&
         finalized == 0;
}

/// MPI, if this module started it. Only the thread that started MPI may finalise it, and the last group can
/// end on any, so one of its own does both.
class Session {
 public:
  Session() {
    std::promise<int> level;
    std::future<int> provided = level.get_future();
    thread_ = std::thread([level = std::move(level), finalises = finalises_.get_future()]() mutable {
      int given = -1;
      const bool started = MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &given) == MPI_SUCCESS;
      level.set_value(started ? given : -1);
      if (finalises.get() && started) MPI_Finalize();
    });
    const NoCancellation whole;
    if (provided.get() >= MPI_THREAD_SERIALIZED) return;
    end(true);
    throw Unavailable(
        "MPI can't be started for use by several threads; call MPI_Init yourself, and train on that thread");
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { home_.is_this_one() ? end(may_clean_up(home_)) : thread_.detach(); }

 private:
  void end(bool finalises) {
    const NoCancellation whole;
    finalises_.set_value(finalises);
    thread_.join();
  }

  HomeProcess home_;
  std::promise<bool> finalises_;
  std::thread thread_;
};

/// Under another MPI's launcher, each process is rank 0 of a world of its own, and all would write the same
/// files.
void refuse_foreign_launcher() {
  int size = 0;
  TRAINER_MPI(MPI_Comm_size, MPI_COMM_WORLD, &size);
  // One launcher may run inside another, so the innermost kinds come first.
  for (const char* variable :
       {"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* launched = std::getenv(variable);
    if (launched == nullptr) continue;
    if (size > 1 || std::strtol(launched, nullptr, 10) <= 1) return;
    throw Unavailable(
        concat("the launcher started ", launched, " processes (", variable,
               "), but MPI sees only this one; use the mpirun of the MPI that libtrainer was built with"));
  }
}

std::shared_ptr<Session> start_if_needed() {
  static std::mutex mutex;
  static std::weak_ptr<Session> current;
  const std::lock_guard lock(mutex);
  int finalized = 0;
  int initialized = 0;
  TRAINER_MPI(MPI_Finalized, &finalized);
  TRAINER_MPI(MPI_Initialized, &initialized);
  require<Unavailable>(
      finalized == 0,
      "MPI has been finalised and can't start again; keep one Group alive, or call MPI_Init yourself");
  if (initialized != 0) return current.lock();
  auto session = std::make_shared<Session>();
  current = session;
  return session;
}

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(MPI_Comm given) {
    require(given != MPI_COMM_NULL, "a Group can't be made from MPI_COMM_NULL");
    TRAINER_MPI(MPI_Query_thread, &thread_level_);
    require_allowed_thread();
    refuse_foreign_launcher();
    TRAINER_MPI(MPI_Comm_dup, given, &all_);
    TRAINER_MPI(MPI_Comm_set_errhandler, all_, MPI_ERRORS_RETURN);
    TRAINER_MPI(MPI_Comm_rank, all_, &place_.rank);
    TRAINER_MPI(MPI_Comm_size, all_, &place_.size);
    MPI_Comm local = MPI_COMM_NULL;
    TRAINER_MPI(MPI_Comm_split_type, all_, MPI_COMM_TYPE_SHARED, place_.rank, MPI_INFO_NULL, &local);
    TRAINER_MPI(MPI_Comm_rank, local, &place_.local_rank);
    TRAINER_MPI(MPI_Comm_size, local, &place_.local_size);
    TRAINER_MPI(MPI_Comm_free, &local);
  }
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;
  ~MpiCommunicator() override {
    const NoCancellation whole;
    if (may_clean_up(home_) && is_allowed_thread()) MPI_Comm_free(&all_);
  }

  Place place() const override { return place_; }
  bool allows_threads() const override { return thread_level_ == MPI_THREAD_MULTIPLE; }

  void sum(const Segment& segment) override {
    const std::size_t size = segment.doubles ? sizeof(double) : sizeof(float);
    in_pieces(segment.data, segment.bytes(), [&](void* piece, std::size_t bytes) {
      TRAINER_MPI(MPI_Allreduce, MPI_IN_PLACE, piece, static_cast<int>(bytes / size),
                  segment.doubles ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, all_);
    });
  }

  void broadcast(void* data, std::size_t bytes) override {
    in_pieces(data, bytes, [&](void* piece, std::size_t count) {
      TRAINER_MPI(MPI_Bcast, piece, static_cast<int>(count), MPI_BYTE, 0, all_);
    });
  }

  void gather(const void* own, std::size_t bytes, void* all) override {
    require_allowed_thread();
    const int count = static_cast<int>(bytes);
    TRAINER_MPI(MPI_Allgather, own, count, MPI_BYTE, all, count, MPI_BYTE, all_);
  }

 private:
  bool is_allowed_thread() const {
    int is_main = 0;
    return thread_level_ >= MPI_THREAD_SERIALIZED ||
           (MPI_Is_thread_main(&is_main) == MPI_SUCCESS && is_main != 0);
  }

  void require_allowed_thread() const {
    require(
        is_allowed_thread(),
        "MPI was started for one thread, and this is another; train on that thread, or ask MPI_Init_thread "
        "for MPI_THREAD_MULTIPLE");
  }

  void in_pieces(void* data, std::size_t bytes, const auto& call) const {
    require_allowed_thread();
    for (std::size_t done = 0; done < bytes; done += max_at_once) {
      call(static_cast<std::byte*>(data) + done, std::min(max_at_once, bytes - done));
    }
  }

  HomeProcess home_;
  std::shared_ptr<Session> session_ = start_if_needed();
  MPI_Comm all_ = MPI_COMM_NULL;
  Place place_{};
  int thread_level_ = MPI_THREAD_SINGLE;
};

}  // namespace

extern "C" TRAINER_API Communicator* trainer_mpi_join(const char* version, const void* communicator) {
  if (std::string_view(version) != TRAINER_VERSION) return nullptr;
  return new MpiCommunicator(communicator != nullptr ? *static_cast<const MPI_Comm*>(communicator)
                                                     : MPI_COMM_WORLD);
}

}  // namespace trainer::internal
