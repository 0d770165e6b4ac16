#pragma once

#include <string>

namespace trainer::internal {

/// A library loaded on demand. It is never unloaded: vendor libraries register exit handlers and threads.
class SharedLibrary {
 public:
  /// `file` is a path, or a name for the system's search. Throws Unavailable with the loader's reason.
  explicit SharedLibrary(std::string file);

  /// Throws Unavailable if the library lacks the symbol.
  template <class Function>
  Function* symbol(const char* name) const {
    return reinterpret_cast<Function*>(address(name));
  }

 private:
  void* address(const char* name) const;

  std::string file_;
  void* handle_;
};

/// The path of one of this library's modules or helper programs. It is looked for in $TRAINER_MODULE_PATH
/// if that is set, and otherwise beside the binary that holds this code. Throws Unavailable if not found.
std::string module_path(const std::string& file);

}  // namespace trainer::internal

/// A function of a SharedLibrary, typed by its declaration and looked up once per call site.
#define TRAINER_SYMBOL(library, function) TRAINER_SYMBOL_EXPANDED(library, function)
// The second step lets vendor headers rename a function first, as cublasCreate becomes cublasCreate_v2.
#define TRAINER_SYMBOL_EXPANDED(library, function)                              \
  ([] {                                                                         \
    static auto* const found = (library).symbol<decltype(function)>(#function); \
    return found;                                                               \
  }())
