# Stand-ins for NVIDIA's libraries, for failures that the machine at hand can't produce. Each lies beside the tests,
# and has the real one's name inside, so a process that preloads it gets it in place of that.
function(mock_library name real_name)
  add_library(mock_${name} MODULE ${name}.cpp)
  target_link_options(mock_${name} PRIVATE LINKER:-soname,${real_name})
  set_target_properties(mock_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
                        CXX_VISIBILITY_PRESET default TRAINER_UNINSTRUMENTED ON)
endfunction()

mock_library(cudnn libcudnn.so.9)
mock_library(nccl libnccl.so.2)
mock_library(nvml libnvidia-ml.so.1)
