# A project that fetches libtrainer from the git repository at URL.
cmake_minimum_required(VERSION 3.22)
project(parent LANGUAGES CXX)
enable_testing()

set(watched CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS CMAKE_CXX_STANDARD CMAKE_CXX_VISIBILITY_PRESET
            CMAKE_POSITION_INDEPENDENT_CODE CMAKE_RUNTIME_OUTPUT_DIRECTORY CMAKE_EXPORT_COMPILE_COMMANDS
            CMAKE_CUDA_ARCHITECTURES BUILD_SHARED_LIBS BUILD_TESTING CPACK_GENERATOR)
foreach(name IN LISTS watched)
  set(before_${name} "${${name}}")
endforeach()

include(FetchContent)
FetchContent_Declare(libtrainer GIT_REPOSITORY ${URL} GIT_TAG ${COMMIT})
FetchContent_MakeAvailable(libtrainer)

foreach(name IN LISTS watched)
  if(NOT "${${name}}" STREQUAL "${before_${name}}")
    message(FATAL_ERROR "libtrainer changed ${name} to ${${name}}")
  endif()
endforeach()
get_directory_property(options COMPILE_OPTIONS)
if(options OR TARGET trainer OR TARGET trainer_cli OR TARGET test_main OR TARGET classifier)
  message(FATAL_ERROR "libtrainer brought its flags, program, tests or examples")
endif()

set(examples ${libtrainer_SOURCE_DIR}/apps/examples)
if(TRAINER_STATIC)
  # The example becomes a plug-in, whose main() the host calls.
  add_library(plugin MODULE ${examples}/classifier.cpp)
  target_compile_options(plugin PRIVATE -fvisibility=hidden -include ${CMAKE_CURRENT_SOURCE_DIR}/entry.h)
  target_link_libraries(plugin PRIVATE libtrainer::trainer)
else()
  add_executable(program ${examples}/classifier.cpp)
  target_link_libraries(program PRIVATE libtrainer::trainer)
endif()
