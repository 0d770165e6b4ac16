# A project of its own, which uses libtrainer as any program would:
#
#   cmake -S apps/examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
#   ctest --test-dir build-examples
cmake_minimum_required(VERSION 3.22)
project(libtrainer_examples LANGUAGES C CXX)

if(NOT TARGET libtrainer::trainer)
  find_package(libtrainer 0.1 REQUIRED)
endif()
find_package(Threads REQUIRED)
if(PROJECT_IS_TOP_LEVEL)
  enable_testing()
endif()

# Each example checks its own result. One that needs a GPU and finds none exits with 77.
function(example source)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${ARGN})
  if(PROJECT_IS_TOP_LEVEL)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endfunction()

example(classifier.cpp libtrainer::trainer)
example(anomaly_detector.cpp libtrainer::trainer Threads::Threads)
example(custom_layer.cpp libtrainer::trainer)
example(ridge_readout.cpp libtrainer::trainer)
example(allocator_alone.cpp libtrainer::allocator)
example(c_interface.c libtrainer::trainer m)

find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  example(shared_stream.cpp libtrainer::trainer CUDA::cudart_static)
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_ROOT PATH_SUFFIXES include)
  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} ENV CUDNN_ROOT PATH_SUFFIXES lib)
  if(CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY)
    foreach(name leased_handles replace_cudnn)
      example(${name}.cpp libtrainer::trainer CUDA::cudart_static ${CUDNN_LIBRARY})
      target_include_directories(${name} SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
    endforeach()
  endif()
endif()
