add_subdirectory(probe)
add_library(trainer_doctor OBJECT check.cpp doctor.cpp)
target_link_libraries(trainer_doctor PUBLIC trainer_bench)
