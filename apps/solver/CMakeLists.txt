# The program in which linalg's isolated placement runs cuSOLVER. It is a part of the library.
add_executable(trainer_solver main.cpp)
trainer_link_components(trainer_solver linalg)
set_target_properties(trainer_solver PROPERTIES OUTPUT_NAME trainer-solver
                      RUNTIME_OUTPUT_DIRECTORY ${TRAINER_MODULE_DIR})
add_dependencies(trainer_library trainer_solver)
