# Options and compilers. Nothing here reaches a project that includes this one.
include(GNUInstallDirs)

option(TRAINER_BUILD_APPS "Build the trainer program" ${PROJECT_IS_TOP_LEVEL})
option(TRAINER_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TRAINER_INSTALL "Add the rules to install and to package" ${PROJECT_IS_TOP_LEVEL})
option(TRAINER_STATIC "Build a static, position-independent library for the CPU alone" OFF)
option(TRAINER_WERROR "Treat compiler warnings as errors" OFF)
set(TRAINER_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO (where the toolkit is found)")
set(TRAINER_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(TRAINER_CCACHE ccache)
  if(TRAINER_CCACHE)
    # With a base folder, checkouts in different places share one cache.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${TRAINER_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
# Modules and helper programs lie in this folder beside the library, in the build tree as when installed.
set(TRAINER_MODULE_FOLDER libtrainer-${PROJECT_VERSION})
set(TRAINER_MODULE_DIR ${PROJECT_BINARY_DIR}/lib/${TRAINER_MODULE_FOLDER})

# Option structs are filled by naming a few fields, which -Wextra takes for forgetting the others.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wno-missing-field-initializers>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${TRAINER_WERROR}>>:-Werror>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${TRAINER_WERROR}>>:-Werror=all-warnings>")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)  # fires inside std::string: GCC bug 105329
endif()
set(TRAINER_SANITIZED 0)
if(TRAINER_SANITIZE)
  set(TRAINER_SANITIZED 1)
  # Unoptimised, the build is quick and no access is optimised away unchecked.
  set(instrumented -fsanitize=${TRAINER_SANITIZE} -fno-sanitize-recover=all -O0 -g1)
  add_compile_options("$<$<NOT:$<BOOL:$<TARGET_PROPERTY:TRAINER_UNINSTRUMENTED>>>:${instrumented}>")
  add_link_options(-fsanitize=${TRAINER_SANITIZE})
endif()

include(cmake/Cuda.cmake)
find_package(Threads REQUIRED)
