// host PLUGIN: loads a plug-in, runs it and unloads it, twice. It knows nothing of libtrainer.
#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  for (int round = 0; round < 2; ++round) {
    void* plugin = argc == 2 ? dlopen(argv[1], RTLD_NOW) : nullptr;
    void* entry = plugin != nullptr ? dlsym(plugin, "plugin_main") : nullptr;
    if (entry == nullptr) {
      std::fprintf(stderr, "%s\n", argc == 2 ? dlerror() : "name a plug-in");
      return 1;
    }
    if (reinterpret_cast<int (*)()>(entry)() != 0 || dlclose(plugin) != 0) return 1;
  }
}
