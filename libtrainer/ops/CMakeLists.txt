find_package(Eigen3 3.4 REQUIRED NO_MODULE)

trainer_component(ops HOT conversion USES allocator LIBRARIES Eigen3::Eigen)
set_source_files_properties(conversion.cpp PROPERTIES COMPILE_DEFINITIONS Eigen=TrainerEigen)  # as in linalg/eigen
