#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include <trainer/detail/files.hpp>

namespace trainer::internal {

/// One end of the link between a program and its helper: short messages, and memory that both see.
/// Failures of the system are IoErrors.
class Channel {
 public:
  enum class Received { message, closed, timed_out };

  /// False if the other end is gone.
  bool send(const void* message, std::size_t bytes) const;
  /// A message of another size counts as the end of the link.
  Received receive(void* message, std::size_t bytes, double seconds) const;
  /// Makes the shared memory that large, and maps it in place of the last mapping. Zero frees it.
  std::byte* share(std::size_t bytes);

 protected:
  detail::Descriptor socket_;
  detail::Descriptor memory_;
  std::shared_ptr<void> mapping_;
};

/// A program started afresh, not forked, so that it inherits no CUDA state. It ends with this object.
class ChildProcess final : public Channel {
 public:
  /// `command` starts with the program's path. Throws Unavailable if that can't be started.
  explicit ChildProcess(const std::vector<std::string>& command);
  ~ChildProcess() { stop(); }

  int id() const { return id_; }
  /// Ends it, by force if need be, and waits until it is gone. Returns its exit status, or minus the signal.
  int stop() noexcept;
  /// Ends it after a wait that brought no valid answer, and says what it did, as in "was ended by signal 9".
  std::string give_up(Received received, double seconds);

 private:
  int id_ = 0;
  int status_ = 0;
};

/// The helper's end. From now on the process ends, whatever it is doing, when its parent hangs up or dies.
class ParentProcess final : public Channel {
 public:
  /// Throws InvalidArgument if no ChildProcess started this program.
  ParentProcess();
};

}  // namespace trainer::internal
