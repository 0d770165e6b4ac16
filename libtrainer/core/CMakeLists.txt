find_package(spdlog REQUIRED)

trainer_component(core USES system ops LIBRARIES spdlog::spdlog)
target_compile_definitions(trainer_core PUBLIC TRAINER_VERSION="${PROJECT_VERSION}")
