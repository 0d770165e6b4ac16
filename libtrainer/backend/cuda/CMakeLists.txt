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

# The tensor-core sweeps of one instruction set, as machine code or PTX for `codes`. Compiling from that set's own
# virtual architecture proves that they use nothing newer, whichever card then runs them.
function(add_sweeps set virtual codes)
  file(GLOB instances CONFIGURE_DEPENDS fused/instances/${set}_*.cu)
  list(TRANSFORM codes PREPEND -gencode=arch=compute_${virtual},code=)
  add_library(trainer_cuda_${set} OBJECT ${instances})
  target_link_libraries(trainer_cuda_${set} PRIVATE trainer_cuda_headers)
  target_compile_options(trainer_cuda_${set} PRIVATE ${codes})
  set_target_properties(trainer_cuda_${set} PROPERTIES CUDA_ARCHITECTURES OFF)
  target_link_libraries(trainer_cuda PRIVATE trainer_cuda_${set})
endfunction()

# The PTX serves GPUs that are newer than this build, and those that TRAINER_CAPABILITY makes pass for Turing.
set(turing_codes compute_75)
set(ampere_codes compute_80)
foreach(architecture IN LISTS CMAKE_CUDA_ARCHITECTURES)
  string(REGEX MATCH "^[0-9]+" number ${architecture})
  if(number EQUAL 75)
    list(APPEND turing_codes sm_75)
  elseif(number GREATER_EQUAL 80)
    list(APPEND ampere_codes sm_${number})
  endif()
endforeach()
add_sweeps(turing 75 "${turing_codes}")
add_sweeps(ampere 80 "${ampere_codes}")
if(sm_90 IN_LIST ampere_codes)
  add_sweeps(hopper 90a sm_90a)
  target_compile_definitions(trainer_cuda PRIVATE TRAINER_HAS_HOPPER_KERNELS)
endif()
