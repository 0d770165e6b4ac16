# Decides whether the CUDA module is built (TRAINER_WITH_CUDA), and for which GPUs (TRAINER_GPUS, such as 80;90).
set(TRAINER_CUDA_ARCHITECTURES all CACHE STRING
    "GPUs to compile for: all, native (those in this machine), or compute capabilities such as 80;86")

set(TRAINER_WITH_CUDA OFF)
if(TRAINER_STATIC AND TRAINER_CUDA AND NOT TRAINER_CUDA STREQUAL AUTO)
  message(FATAL_ERROR "A static libtrainer runs on the CPU alone. Leave out TRAINER_STATIC or TRAINER_CUDA.")
elseif(TRAINER_STATIC OR NOT TRAINER_CUDA)
  return()
endif()

set(gpus ${TRAINER_CUDA_ARCHITECTURES})
if(gpus STREQUAL native)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE listed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" gpus "${listed}")
  string(REPLACE . "" gpus "${gpus}")
  if(NOT gpus AND TRAINER_CUDA STREQUAL AUTO)
    message(STATUS "libtrainer: this machine has no NVIDIA GPU; building for the CPU alone "
                   "(-DTRAINER_CUDA_ARCHITECTURES=all builds for every GPU)")
    return()
  endif()
endif()
if(NOT gpus OR gpus STREQUAL all)
  set(gpus 75 80 87 90 100 120)  # code for one also runs on later ones of its major version, but for Jetson's 8.7
endif()

find_package(CUDAToolkit 12.2 QUIET)
if(CUDAToolkit_FOUND)
  find_path(TRAINER_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV CUDNN_ROOT
            PATH_SUFFIXES include)  # cudnn_graph.h came with cuDNN 9
endif()
if(CUDAToolkit_FOUND AND TRAINER_CUDNN_INCLUDE_DIR)
  set(TRAINER_WITH_CUDA ON)
elseif(TRAINER_CUDA STREQUAL AUTO)
  message(STATUS "libtrainer: CUDA 12.2 or later with cuDNN 9 was not found; building for the CPU alone")
  return()
else()
  message(FATAL_ERROR "TRAINER_CUDA=ON needs the CUDA Toolkit (12.2 or later) and the headers of cuDNN 9. "
                      "Set CUDAToolkit_ROOT or CUDNN_ROOT, or pass -DTRAINER_CUDA=OFF.")
endif()

# A GPU that this toolkit doesn't know compiles the PTX when it loads it.
execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
set(TRAINER_GPUS "")
foreach(gpu IN LISTS gpus)
  string(REGEX MATCH "^[0-9]+" gpu ${gpu})
  if(gpu GREATER_EQUAL 75 AND known MATCHES "sm_${gpu}\n")
    list(APPEND TRAINER_GPUS ${gpu})
  endif()
endforeach()
list(REMOVE_DUPLICATES TRAINER_GPUS)
list(JOIN TRAINER_GPUS ", " listed)
message(STATUS "libtrainer: building PTX, and kernels for these compute capabilities: ${listed} "
               "(TRAINER_CUDA_ARCHITECTURES=${TRAINER_CUDA_ARCHITECTURES})")

set(CMAKE_CUDA_ARCHITECTURES OFF)  # the module passes --generate-code itself
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)  # unknown to CMake before 3.25.2
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all>")
