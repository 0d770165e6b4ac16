#include "input_file.hpp"

#include <zlib.h>

#include <cerrno>
#include <system_error>

namespace trainer::internal {

namespace {

std::size_t checked_file_size(const std::filesystem::path& path) {
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) fail_at(path.string(), 0, "can't open the file (", error.message(), "). Check the path.");
  if (is_directory(status)) fail_at(path.string(), 0, "this is a folder. Name a file in it.");
  if (!is_regular_file(status)) {
    fail_at(path.string(), 0, "this is a pipe or a device, and data is read twice. Save it to a file first.");
  }
  const std::size_t size = std::filesystem::file_size(path, error);
  if (error) fail_at(path.string(), 0, "can't open the file (", error.message(), ").");
  if (size == 0) fail_at(path.string(), 0, "the file is empty.");
  return size;
}

}  // namespace

std::string located(std::string_view file, std::size_t line, const std::string& message) {
  return line == 0 ? concat(file, ": ", message) : concat(file, ", line ", line, ": ", message);
}

InputFile::InputFile(const std::filesystem::path& path)
    : name_(path.string()), size_(checked_file_size(path)), file_(nullptr, gzclose) {
  file_.reset(gzopen(name_.c_str(), "rbe"));
  if (!file_) fail_at(name_, 0, "can't open the file (", std::generic_category().message(errno), ").");
}

std::size_t InputFile::read(char* bytes, std::size_t count) {
  const std::size_t got = gzfread(bytes, 1, count, file_.get());
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) {
    fail_at(name_, 0, "can't read the file (", std::generic_category().message(errno), ").");
  }
  if (status != Z_OK) fail_at(name_, 0, "the gzip data is cut off or corrupt. Copy the file again.");
  return got;
}

void InputFile::rewind() {
  if (gzrewind(file_.get()) != 0) fail_at(name_, 0, "can't go back to the start of the file.");
}

bool InputFile::is_gzipped() const { return gzdirect(file_.get()) == 0; }

}  // namespace trainer::internal
