# Every operating-system call is made here, so that a port has one folder to change.
trainer_component(system USES allocator LIBRARIES ${CMAKE_DL_LIBS} Threads::Threads)
set_source_files_properties(shared_library.cpp PROPERTIES
                            COMPILE_DEFINITIONS TRAINER_MODULE_FOLDER="${TRAINER_MODULE_FOLDER}")
