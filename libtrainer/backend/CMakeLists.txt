add_subdirectory(cpu)
trainer_component(backend COLD USES cpu)
add_subdirectory(cuda)
add_subdirectory(mpi)
