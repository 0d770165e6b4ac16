#include "internal/child_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include <trainer/detail/helper.hpp>
#include <trainer/detail/messages.hpp>

#include "internal/shared_library.hpp"
#include "internal/threads.hpp"

namespace trainer::internal {
namespace {

using detail::Descriptor;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Where a helper finds its link.
constexpr int child_socket = 3;
constexpr int child_memory = 4;

[[noreturn]] void fail(const char* what) {
  throw IoError(concat("can't ", what, " for a helper program: ", std::generic_category().message(errno)));
}

/// Clear of the numbers that spawning overwrites.
Descriptor raised(int opened) {
  const Descriptor low(opened);
  return Descriptor(opened < 0 ? opened : fcntl(low.get(), F_DUPFD_CLOEXEC, child_memory + 1));
}

/// Returns zero or the error's number.
int spawn(pid_t& id, const std::vector<std::string>& command, int socket, int memory) {
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) arguments[i] = const_cast<char*>(command[i].c_str());
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&files);
  posix_spawnattr_init(&attributes);
  // In a group of its own, it doesn't get the terminal's Ctrl-C, which the parent may want to outlast.
  int error = posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  if (error == 0) error = posix_spawn_file_actions_adddup2(&files, socket, child_socket);
  if (error == 0) error = posix_spawn_file_actions_adddup2(&files, memory, child_memory);
  for (int standard = 0; standard < child_socket && error == 0; ++standard)
    error = posix_spawn_file_actions_addopen(&files, standard, "/dev/null", O_RDWR, 0);
  if (error == 0) error = posix_spawn(&id, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

/// True also if the host program has reaped the child itself.
bool reap(pid_t id, int& status, Clock::duration patience) {
  const auto deadline = Clock::now() + patience;
  while (waitpid(id, &status, WNOHANG) == 0) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

}  // namespace

bool Channel::send(const void* message, std::size_t bytes) const {
  while (::send(socket_.get(), message, bytes, MSG_NOSIGNAL) < 0) {
    if (errno == EPIPE || errno == ECONNRESET) return false;
    if (errno != EINTR) fail("send a message");
  }
  return true;
}

Channel::Received Channel::receive(void* message, std::size_t bytes, double seconds) const {
  const auto start = Clock::now();
  for (;;) {
    const double left = seconds - std::chrono::duration<double>(Clock::now() - start).count();
    pollfd link{socket_.get(), POLLIN, 0};
    const int ready = poll(&link, 1, static_cast<int>(std::clamp(left, 0.0, 3600.0) * 1000) + 1);
    if (ready > 0) break;
    if (ready < 0 && errno != EINTR) fail("wait");
    if (left <= 0) return Received::timed_out;
  }
  return std::cmp_equal(recv(socket_.get(), message, bytes, MSG_TRUNC), bytes) ? Received::message
                                                                               : Received::closed;
}

std::byte* Channel::share(std::size_t bytes) {
  mapping_.reset();
  if (ftruncate(memory_.get(), static_cast<off_t>(bytes)) != 0) fail("size shared memory");
  if (bytes == 0) return nullptr;
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get(), 0);
  if (address == MAP_FAILED) fail("map shared memory");
  mapping_.reset(address, [bytes](void* done) { munmap(done, bytes); });
  return static_cast<std::byte*>(address);
}

ChildProcess::ChildProcess(const std::vector<std::string>& command) {
  memory_ = raised(memfd_create("libtrainer", MFD_CLOEXEC));
  if (memory_.get() < 0) fail("make shared memory");
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) fail("make a socket");
  socket_ = raised(ends[0]);
  const Descriptor theirs = raised(ends[1]);
  const int error =
      socket_.get() < 0 || theirs.get() < 0 ? EMFILE : spawn(id_, command, theirs.get(), memory_.get());
  require<Unavailable>(error == 0, "can't start ", command.front(), ": ",
                       std::generic_category().message(error));
}

int ChildProcess::stop() noexcept {
  const NoCancellation whole;
  if (socket_.get() >= 0) {
    socket_ = Descriptor();
    // A process stuck in a driver can't even be killed, and must not take its parent with it.
    if (!reap(id_, status_, 500ms) && kill(id_, SIGKILL) == 0) reap(id_, status_, 20s);
  }
  return WIFSIGNALED(status_) ? -WTERMSIG(status_) : WEXITSTATUS(status_);
}

std::string ChildProcess::give_up(Received received, double seconds) {
  const int status = stop();
  if (received == Received::timed_out) return concat("gave no answer in ", seconds, " s, and was ended");
  if (status < 0) return concat("was ended by signal ", -status);
  return concat("ended with status ", status, " and no valid answer");
}

ParentProcess::ParentProcess() {
  int type = 0;
  socklen_t size = sizeof type;
  require(getsockopt(child_socket, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET,
          "this program is started by libtrainer, and has no use on its own");
  socket_ = Descriptor(child_socket);
  memory_ = Descriptor(child_memory);
#ifdef SYS_close_range
  syscall(SYS_close_range, child_memory + 1, ~0U, 0);  // the parent's files and ports are not ours to hold
#endif
  // A fork of the parent can keep the socket open, and the kernel's death signal follows a thread, not a
  // process; so the parent's id is watched as well.
  std::thread([parent = getppid()] {
    pollfd link{child_socket, POLLRDHUP, 0};
    while (poll(&link, 1, 100) <= 0 && getppid() == parent) {
    }
    _exit(0);
  }).detach();
}

}  // namespace trainer::internal

// The helper writes its answer into the shared memory and sends the length.
std::string trainer::detail::ask_helper(const std::string& program, std::vector<std::string> arguments,
                                        double seconds) {
  arguments.insert(arguments.begin(), internal::module_path(program));
  internal::ChildProcess child(arguments);
  std::size_t length = 0;
  const auto received = child.receive(&length, sizeof length, seconds);
  if (received != internal::Channel::Received::message)
    throw IoError(concat(program, ' ', child.give_up(received, seconds)));
  return {reinterpret_cast<const char*>(child.share(length)), length};
}
