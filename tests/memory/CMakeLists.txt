trainer_test(memory USES train GPU)
if(TRAINER_WITH_CUDA)
  # These play a host program that makes CUDA calls of its own.
  target_sources(test_memory PRIVATE gpu/allocator_test.cpp gpu/guest_test.cpp gpu/handles_test.cpp)
  target_link_libraries(test_memory PRIVATE CUDA::cudart_static)
  target_include_directories(test_memory SYSTEM PRIVATE ${TRAINER_CUDNN_INCLUDE_DIR})
  add_dependencies(test_memory mock_cudnn mock_nvml)
endif()
