find_package(Catch2 REQUIRED)

add_library(test_main OBJECT support/main.cpp)
target_include_directories(test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_main PUBLIC Catch2::Catch2 Threads::Threads)
target_compile_definitions(test_main PUBLIC TEST_FILES="tests/files")
set_target_properties(test_main PROPERTIES TRAINER_UNINSTRUMENTED ON)  # the framework is not under test
# Assertions expand to much code that is slow to optimise and runs once.
target_compile_options(test_main PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-O0>)

set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_SOURCE_DIR}/support/add_cases.cmake)
set(listing_options --list-tests --verbosity quiet)
if(Catch2_VERSION VERSION_LESS 3)
  set(listing_options --list-test-names-only)
endif()

# trainer_test(NAME USES component... [LIBRARIES library...] [GPU])
#
# Makes the program test_NAME from the .cpp files of the current folder. CTest runs each case from the root of the
# source tree, as the test "NAME: CASE". With GPU, those that have the tag [gpu] are "NAME_gpu: CASE".
function(trainer_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "GPU" "" "USES;LIBRARIES")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  trainer_link_components(test_${name} ${ARG_USES})
  target_link_libraries(test_${name} PRIVATE test_main ${ARG_LIBRARIES})
  if(TARGET trainer_cuda)
    add_dependencies(test_${name} trainer_cuda)
  endif()
  set(program "\"$<TARGET_FILE:test_${name}>\"")
  set(rest "\"${listing_options}\" WORKING_DIRECTORY \"${PROJECT_SOURCE_DIR}\" SKIP_RETURN_CODE 77")
  set(script "add_cases(${name} ${program} ~[gpu] ${rest})\n")
  if(ARG_GPU)
    string(APPEND script "add_cases(${name}_gpu ${program} [gpu] ${rest} LABELS gpu RUN_SERIAL ON)\n")
  endif()
  file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${name}_cases.cmake CONTENT "${script}")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}_cases.cmake)
endfunction()

# What several folders share comes first.
add_subdirectory(reference)
file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(REMOVE_ITEM lists reference/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
