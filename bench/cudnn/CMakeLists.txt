# The one program that links cuDNN: it times the bare calls that the engines are measured against.
find_library(TRAINER_CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} ENV CUDNN_ROOT PATH_SUFFIXES lib)
if(NOT TRAINER_CUDNN_LIBRARY)
  return()
endif()
add_executable(bench_cudnn bare_cudnn.cpp main.cpp)
set_target_properties(bench_cudnn PROPERTIES OUTPUT_NAME bench-cudnn)
target_include_directories(bench_cudnn SYSTEM PRIVATE ${TRAINER_CUDNN_INCLUDE_DIR})
target_link_libraries(bench_cudnn PRIVATE trainer_bench ${TRAINER_CUDNN_LIBRARY} CUDA::cudart_static)
