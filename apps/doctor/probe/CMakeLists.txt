# trainer-probe measures for `trainer doctor` and the GPU's memory benchmarks. It is a program of its own
# because most of what it measures happens once in a process, and because it calls CUDA, which trainer can't.
add_executable(trainer_probe main.cpp host.cpp)
set_target_properties(trainer_probe PROPERTIES OUTPUT_NAME trainer-probe RUNTIME_OUTPUT_DIRECTORY ${TRAINER_MODULE_DIR})
target_include_directories(trainer_probe PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(trainer_probe PRIVATE libtrainer::trainer trainer_system)

if(TRAINER_WITH_CUDA)
  # It looks for NVIDIA's libraries with the module's own code, so it finds what training would.
  set(module ${PROJECT_SOURCE_DIR}/libtrainer/backend/cuda)
  target_sources(trainer_probe PRIVATE gpu.cpp ${PROJECT_SOURCE_DIR}/bench/gpu/benchmarks.cpp
                 ${module}/libraries.cpp ${module}/costs.cpp ${module}/nvml.cpp)
  target_link_libraries(trainer_probe PRIVATE trainer_cuda_headers)
  target_compile_definitions(trainer_probe PRIVATE TRAINER_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  # Never built: it lets the linter check the other branch too.
  add_library(trainer_probe_no_gpu OBJECT EXCLUDE_FROM_ALL no_gpu.cpp)
  target_include_directories(trainer_probe_no_gpu PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(trainer_probe_no_gpu PRIVATE libtrainer::trainer)
else()
  target_sources(trainer_probe PRIVATE no_gpu.cpp)
endif()
trainer_compile_quickly(trainer_probe benchmarks)
set_target_properties(trainer_probe PROPERTIES UNITY_BUILD OFF)  # it borrows files of other folders
