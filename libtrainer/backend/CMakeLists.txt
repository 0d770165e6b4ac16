add_subdirectory(cpu)
trainer_component(backend USES cpu)
add_subdirectory(cuda)
add_subdirectory(mpi)
