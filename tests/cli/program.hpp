#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include <trainer/detail/json.hpp>

#include "support/test.hpp"

namespace test {

struct Outcome {
  int status = 0;  ///< Or minus the signal that killed it.
  std::string out;
  std::string err;

  trainer::detail::Json json() const;
};

/// The trainer program, run by a shell in a folder of its own.
class Program : public TemporaryFolder {
 public:
  /// `before` is shell text ahead of the program's name, such as "ulimit -f 8;".
  pid_t start(const std::string& arguments, const std::string& before = "") const;
  Outcome wait(pid_t process) const;
  Outcome operator()(const std::string& arguments, const std::string& before = "") const {
    return wait(start(arguments, before));
  }
  /// Requires success.
  Outcome must(const std::string& arguments) const;
  std::string read(const std::string& file) const { return read_file(path() / file); }
};

/// Two columns, in which a capitalised word is a name and names in a row are one entity.
std::string entity_text(int sentences, unsigned seed);

}  // namespace test
