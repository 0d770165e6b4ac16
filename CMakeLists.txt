cmake_minimum_required(VERSION 3.22)
project(libtrainer VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Trains LSTMs inside C++ programs, in flat memory, on the GPU or the CPU")

include(cmake/Settings.cmake)
include(cmake/Components.cmake)

# Each folder may use only those before it.
foreach(folder allocator libtrainer/core libtrainer/backend/cpu libtrainer/backend/cuda libtrainer/backend/mpi
               libtrainer/linalg libtrainer/nn libtrainer/streaming libtrainer/optim libtrainer/data
               libtrainer/io libtrainer/train models libtrainer/interop libtrainer)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

add_subdirectory(apps/solver)
if(TRAINER_BUILD_APPS AND EXISTS ${PROJECT_SOURCE_DIR}/apps/trainer/CMakeLists.txt)
  add_subdirectory(bench)
  add_subdirectory(apps/trainer)
endif()
if(TRAINER_BUILD_TESTS AND TRAINER_WITH_CUDA)
  add_subdirectory(bench/cusolver)
endif()
if(TRAINER_BUILD_TESTS)
  add_subdirectory(bench/streaming)
  enable_testing()
  add_subdirectory(tests)
endif()
