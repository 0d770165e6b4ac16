#include <trainer/detail/concat.hpp>
#include <trainer/detail/helper.hpp>

#include "internal/child_process.hpp"
#include "internal/shared_library.hpp"

namespace trainer::detail {

// The helper writes its answer into the shared memory and sends the length.
std::string ask_helper(const std::string& program, std::vector<std::string> arguments, double seconds) {
  using Received = internal::Channel::Received;
  arguments.insert(arguments.begin(), internal::module_path(program));
  internal::ChildProcess child(arguments);
  std::size_t length = 0;
  const Received received = child.receive(&length, sizeof length, seconds);
  if (received == Received::message) return {reinterpret_cast<const char*>(child.share(length)), length};
  const int status = child.stop();
  throw IoError(received == Received::timed_out ? concat(program, " gave no answer in ", seconds, " s")
                : status < 0                    ? concat(program, " was ended by signal ", -status)
                                                : concat(program, " exited with status ", status));
}

}  // namespace trainer::detail
