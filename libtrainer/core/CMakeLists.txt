find_package(spdlog REQUIRED)

add_subdirectory(system)
trainer_component(core USES allocator system LIBRARIES spdlog::spdlog)
target_compile_definitions(trainer_core PUBLIC TRAINER_VERSION="${PROJECT_VERSION}")
