cmake_minimum_required(VERSION 3.22)
project(libtrainer VERSION 0.2.0 LANGUAGES CXX
        DESCRIPTION "Trains LSTMs inside C++ programs, in flat memory, on the GPU or the CPU")

include(cmake/Settings.cmake)
include(cmake/Components.cmake)

# Each folder may use only those before it.
foreach(folder allocator libtrainer/system libtrainer/ops libtrainer/core libtrainer/backend libtrainer/linalg
               libtrainer/nn libtrainer/optim libtrainer/data libtrainer/io libtrainer/streaming libtrainer/train
               models libtrainer/interop libtrainer)
  add_subdirectory(${folder})
endforeach()

add_subdirectory(apps/solver)
if(TRAINER_BUILD_APPS)
  add_subdirectory(bench)
  add_subdirectory(apps/doctor)
  add_subdirectory(apps/trainer)
endif()
if(TRAINER_BUILD_TESTS AND TRAINER_WITH_CUDA)
  add_subdirectory(bench/cusolver)
  if(TRAINER_BUILD_APPS)
    add_subdirectory(bench/cudnn)
  endif()
endif()
if(TRAINER_BUILD_TESTS)
  add_subdirectory(bench/models)
  add_subdirectory(bench/streaming)
  add_subdirectory(apps/examples EXCLUDE_FROM_ALL)  # for the linter, and to build one by name
  enable_testing()
  add_subdirectory(tests)
endif()
if(SKBUILD AND PROJECT_IS_TOP_LEVEL)  # pip is building the Python package
  add_subdirectory(python)
endif()
if(TRAINER_INSTALL)
  include(cmake/Install.cmake)
endif()
