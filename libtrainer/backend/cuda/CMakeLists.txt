# A module that the library loads on demand. It links the CUDA runtime statically and no other NVIDIA
# library, and it can use only the core's interfaces and header-only code.
if(NOT TRAINER_WITH_CUDA)
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
list(FILTER sources EXCLUDE REGEX /fused/instances/)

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

# All machine code is made from Turing's or Ampere's PTX, but for Hopper's own sweeps. That proves that a kernel uses
# nothing newer, whichever card then runs it, and spares the compiler's front end a pass for each GPU.
set(turing --generate-code=arch=compute_75,code=compute_75)
set(ampere --generate-code=arch=compute_80,code=compute_80)
set(hopper --generate-code=arch=compute_90a,code=sm_90a)
set(sets turing ampere)
foreach(gpu IN LISTS TRAINER_GPUS)
  if(gpu EQUAL 75)
    list(APPEND turing --generate-code=arch=compute_75,code=sm_75)
    target_compile_options(trainer_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_75,code=sm_75>)
  else()
    list(APPEND ampere --generate-code=arch=compute_80,code=sm_${gpu})
  endif()
endforeach()
target_compile_options(trainer_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${ampere}>")
if(90 IN_LIST TRAINER_GPUS)
  list(APPEND sets hopper)
  target_compile_definitions(trainer_cuda PRIVATE TRAINER_HAS_HOPPER_KERNELS)
endif()

foreach(set IN LISTS sets)
  file(GLOB instances CONFIGURE_DEPENDS fused/instances/${set}_*.cu)
  add_library(trainer_cuda_${set} OBJECT ${instances})
  target_link_libraries(trainer_cuda_${set} PRIVATE trainer_cuda_headers)
  target_compile_options(trainer_cuda_${set} PRIVATE ${${set}})
  target_link_libraries(trainer_cuda PRIVATE trainer_cuda_${set})
endforeach()
