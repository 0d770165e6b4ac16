find_package(spdlog REQUIRED)

trainer_component(core HOT "feeder|.*gather|step_arena|tensor" USES system ops LIBRARIES spdlog::spdlog)
target_compile_definitions(trainer_core PUBLIC TRAINER_VERSION="${PROJECT_VERSION}")
