#include "internal/registry.hpp"

namespace trainer {

#define TRAINER_FILE(name) void define_##name(internal::Registry& registry);
#include "defining_files.inc"
#undef TRAINER_FILE

namespace internal {

const Registry& Registry::get() {
  static const Registry& registry = *[] {  // never destroyed, since a model may outlive main
    auto all = std::make_unique<Registry>();
#define TRAINER_FILE(name) define_##name(*all);
#include "defining_files.inc"
    return all.release();
  }();
  return registry;
}

const LayerType* Registry::find(const Layer& layer) const {
  for (const LayerType& entry : layers) {
    if (*entry.type == typeid(layer)) return &entry;
  }
  return nullptr;
}

}  // namespace internal
}  // namespace trainer
