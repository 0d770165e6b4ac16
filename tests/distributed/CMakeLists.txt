if(NOT TARGET trainer_mpi OR NOT TARGET trainer_cli)
  return()
endif()
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

# What the tests start under mpirun.
set(cuda_backend ${PROJECT_SOURCE_DIR}/libtrainer/backend/cuda)
add_executable(rank_program rank/main.cpp ${cuda_backend}/nccl.cpp)
target_include_directories(rank_program PRIVATE ${cuda_backend})
trainer_link_components(rank_program train data)
target_link_libraries(rank_program PRIVATE MPI::MPI_CXX)
target_compile_options(rank_program PRIVATE -O0)

trainer_test(distributed LIBRARIES libtrainer::trainer GPU)
add_dependencies(test_distributed rank_program trainer_cli trainer_mpi mock_nccl)
