# A module that the library loads on demand. It links the CUDA runtime statically and no other NVIDIA
# library, and it can use only the core's interfaces and header-only code.
if(NOT TRAINER_WITH_CUDA)
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
file(GLOB hopper_sources CONFIGURE_DEPENDS fused/*_sm90a.cu)
list(REMOVE_ITEM sources ${hopper_sources})

add_library(trainer_cuda_headers INTERFACE)
target_include_directories(trainer_cuda_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}
                           ${CMAKE_CURRENT_SOURCE_DIR}/.. $<TARGET_PROPERTY:trainer_core,INTERFACE_INCLUDE_DIRECTORIES>
                           ${CMAKE_CURRENT_SOURCE_DIR}/../include)
target_include_directories(trainer_cuda_headers SYSTEM INTERFACE ${TRAINER_CUDNN_INCLUDE_DIR})
target_link_libraries(trainer_cuda_headers INTERFACE CUDA::cudart_static)

add_library(trainer_cuda MODULE ${sources})
target_link_libraries(trainer_cuda PRIVATE trainer_cuda_headers trainer_allocator trainer_system)
target_compile_definitions(trainer_cuda PRIVATE TRAINER_VERSION="${PROJECT_VERSION}"
                           TRAINER_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
target_link_options(trainer_cuda PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(trainer_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${TRAINER_MODULE_DIR})

if(hopper_sources)
  # Handing registers between warps needs Hopper's own target, so these kernels have no other target and no PTX.
  add_library(trainer_cuda_hopper OBJECT ${hopper_sources})
  target_link_libraries(trainer_cuda_hopper PRIVATE trainer_cuda_headers)
  target_compile_options(trainer_cuda_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  set_target_properties(trainer_cuda_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_link_libraries(trainer_cuda PRIVATE trainer_cuda_hopper)
endif()
