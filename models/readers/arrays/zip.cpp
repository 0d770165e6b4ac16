#include "arrays/zip.hpp"

#include <zip.h>

#include <new>

#include "input_file.hpp"

namespace trainer::internal {

ZipArchive::ZipArchive(const std::filesystem::path& path)
    : name_(path.string()), archive_(nullptr, zip_discard) {
  int error = ZIP_ER_OK;
  archive_.reset(zip_open(name_.c_str(), ZIP_RDONLY, &error));
  if (!archive_) fail(error);
}

void ZipArchive::fail(int error) const {
  if (error == ZIP_ER_MEMORY) throw std::bad_alloc();
  if (error == ZIP_ER_NOPASSWD || error == ZIP_ER_ENCRNOTSUPP || error == ZIP_ER_COMPNOTSUPP)
    fail_at(name_, 0, "the archive is encrypted or packed in an unusual way. Save it with numpy.savez.");
  fail_at(name_, 0, "the archive is cut off or corrupt. Save or copy it again.");
}

std::size_t ZipArchive::members() const { return zip_get_num_entries(archive_.get(), 0); }

ZipArchive::Member ZipArchive::member(std::size_t index) const {
  zip_stat_t status;
  if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &status) != 0)
    fail(zip_error_code_zip(zip_get_error(archive_.get())));
  return {status.name, status.size};
}

ReadBytes ZipArchive::open(std::size_t index) const {
  zip_file_t* opened = zip_fopen_index(archive_.get(), index, 0);
  if (opened == nullptr) fail(zip_error_code_zip(zip_get_error(archive_.get())));
  return [this, file = std::shared_ptr<zip_file_t>(opened, zip_fclose)](char* bytes, std::size_t count) {
    const zip_int64_t got = zip_fread(file.get(), bytes, count);
    if (got < 0) fail(zip_error_code_zip(zip_file_get_error(file.get())));
    return static_cast<std::size_t>(got);
  };
}

}  // namespace trainer::internal
