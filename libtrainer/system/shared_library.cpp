#include "internal/shared_library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <utility>

#include <trainer/detail/messages.hpp>

namespace trainer::internal {
namespace {

namespace fs = std::filesystem;

fs::path folder_of_this_binary() {
  Dl_info info{};
  std::error_code failed;
  fs::path binary;
  if (dladdr(reinterpret_cast<void*>(&folder_of_this_binary), &info) != 0 &&
      std::string_view(info.dli_fname).find(".so") != std::string_view::npos) {
    binary = fs::canonical(info.dli_fname, failed);
  } else {
    binary = fs::canonical("/proc/self/exe", failed);  // for a program, dladdr gives only argv[0]
  }
  return binary.parent_path();
}

}  // namespace

SharedLibrary::SharedLibrary(std::string file)
    : file_(std::move(file)), handle_(dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
  if (handle_ == nullptr) throw Unavailable(concat("can't load ", dlerror()));
}

void* SharedLibrary::address(const char* name) const {
  void* found = dlsym(handle_, name);
  require<Unavailable>(found != nullptr, file_, " has no function ", name, "; install a newer version");
  return found;
}

std::string module_path(const std::string& file) {
  static const fs::path here = folder_of_this_binary();
  std::error_code failed;
  fs::path folder = here / TRAINER_MODULE_FOLDER;
  if (const char* chosen = std::getenv("TRAINER_MODULE_PATH")) {
    folder = chosen;
  } else if (here.filename() == TRAINER_MODULE_FOLDER) {
    folder = here;
  } else if (const fs::path sibling = here.parent_path() / "lib" / TRAINER_MODULE_FOLDER;
             !fs::exists(folder, failed) && fs::exists(sibling, failed)) {
    folder = sibling;
  }
  require<Unavailable>(fs::exists(folder / file, failed), file, " is not in ", folder);
  return (folder / file).string();
}

}  // namespace trainer::internal
