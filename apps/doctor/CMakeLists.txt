add_subdirectory(probe)
add_library(trainer_doctor OBJECT check.cpp doctor.cpp)
trainer_compile_quickly(trainer_doctor)
target_link_libraries(trainer_doctor PUBLIC trainer_bench)
