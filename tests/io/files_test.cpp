#include <fcntl.h>
#include <unistd.h>

#include <iterator>

#include <trainer/detail/concat.hpp>
#include <trainer/detail/files.hpp>

#include "support/test.hpp"

using namespace trainer;
using detail::AtomicFile;
namespace fs = std::filesystem;

namespace {

void replace(const auto&... place) {
  AtomicFile file(place...);
  file.append("new");
  file.commit();
}

auto files_in(const fs::path& folder) { return std::distance(fs::directory_iterator(folder), {}); }

}  // namespace

TEST_CASE("a file is replaced as a whole or not at all, by one writer") {
  const test::TemporaryFolder folder;
  const auto path = folder.write("file", "old");
  {
    AtomicFile file(path);
    file.append("half");
    CHECK_ERROR(AtomicFile(path), IoError, "another run");
  }
  CHECK(test::read_file(path) == "old");
  CHECK(files_in(folder.path()) == 1);
  replace(folder.path() / std::string(255, 'x'));
  CHECK_ERROR(replace(folder.path()), IoError, "directory");
  CHECK_ERROR(replace(folder.path() / "absent/file"), IoError, "absent/file");
}

TEST_CASE("replacing a file keeps links to it, its permissions and its neighbours") {
  const test::TemporaryFolder folder;
  const auto path = folder.write("file", "old");
  const auto neighbour = folder.write("file.partial", "mine");
  const auto mode = GENERATE(fs::perms(0600), fs::perms(0666));
  fs::permissions(path, mode);
  fs::create_directory(folder.path() / "links");
  for (const char* name : {"file", "absent"}) {
    const fs::path link = folder.path() / "links" / name;
    fs::create_symlink(fs::path("..") / name, link);
    replace(link);
    CHECK(fs::is_symlink(link));
    CHECK(test::read_file(folder.path() / name) == "new");
  }
  CHECK(fs::status(path).permissions() == mode);
  CHECK(test::read_file(neighbour) == "mine");

  fs::create_symlink("loop", folder.path() / "loop");
  CHECK_ERROR(replace(folder.path() / "loop"), IoError, "symbolic links");
  fs::permissions(path, fs::perms(0444));
  if (geteuid() != 0) CHECK_ERROR(replace(path), IoError, "denied");
}

TEST_CASE("a file that the process has open is written on from where it stands") {
  const test::TemporaryFolder folder;
  const auto path = folder.write("log", "old ");
  const detail::Descriptor log(open(path.c_str(), O_WRONLY | O_APPEND));
  replace(fs::path(detail::concat("/dev/fd/", log.get())));
  CHECK(test::read_file(path) == "old new");
}

TEST_CASE("files never go into a folder that has only taken the name of theirs") {
  const test::TemporaryFolder base;
  const fs::path run = base.path() / "run";
  fs::create_directory(run);
  const detail::Folder folder(run);
  fs::rename(run, base.path() / "moved");
  fs::create_directory(run);
  replace(folder, "model");
  CHECK(test::read_file(base.path() / "moved/model") == "new");
  fs::remove_all(base.path() / "moved");
  CHECK_ERROR(replace(folder, "model"), IoError, "removed");
  CHECK_ERROR(detail::OutputFile(folder, "history"), IoError, "removed");
  CHECK(files_in(run) == 0);
}

TEST_CASE("a file never takes the number of a closed standard stream") {
  const test::TemporaryFolder folder;
  const detail::Descriptor input(dup(STDIN_FILENO));
  close(STDIN_FILENO);
  {
    const AtomicFile file(folder.path() / "file");
    CHECK(fcntl(STDIN_FILENO, F_GETFD) < 0);
  }
  dup2(input.get(), STDIN_FILENO);
}
