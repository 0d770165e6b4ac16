#pragma once

// Catch2 2 and 3 behind one header.
#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <exception>
#include <filesystem>
#include <string>

namespace test {

/// Notes that a case can't run here; the case then returns. CTest shows it as skipped.
void skip(const std::string& reason);

/// As skip(), but a failure if TRAINER_REQUIRE_GPU=1.
void skip_without_gpu(const std::string& reason);

/// The folder of public data sets, from TRAINER_DATA. Without it, skips and returns an empty path.
std::filesystem::path data_folder();

/// A new folder that is removed with all it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  /// Writes a file into the folder and returns its path.
  std::filesystem::path write(const std::string& name, const std::string& contents) const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);

}  // namespace test

/// Checks that an expression throws that type, with `part` in the message.
#define CHECK_ERROR(expression, Type, part)                \
  do {                                                     \
    std::string caught_message = "(nothing was thrown)";   \
    try {                                                  \
      static_cast<void>(expression);                       \
    } catch (const Type& caught) {                         \
      caught_message = caught.what();                      \
    }                                                      \
    INFO(#expression " gave: " << caught_message);         \
    CHECK(caught_message != "(nothing was thrown)");       \
    CHECK(caught_message.find(part) != std::string::npos); \
  } while (false)
