find_package(Eigen3 REQUIRED NO_MODULE)

trainer_component(linalg USES core LIBRARIES Eigen3::Eigen FOLDERS eigen)
# Eigen's templates take minutes to instrument or to optimise fully, and gain nothing from either. Under its
# own namespace, this copy can't be merged with one that a host program compiled with other flags.
set_source_files_properties(eigen/routines.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-g0;-fno-sanitize=all"
  COMPILE_DEFINITIONS "Eigen=TrainerEigen;EIGEN_NO_DEBUG;EIGEN_DONT_PARALLELIZE;EIGEN_MPL2_ONLY")
