# Every operating-system call is made here, so that a port has one folder to change.
trainer_component(system COLD USES allocator LIBRARIES ${CMAKE_DL_LIBS} Threads::Threads)
target_compile_definitions(trainer_system PRIVATE TRAINER_MODULE_FOLDER="${TRAINER_MODULE_FOLDER}")
