find_package(Eigen3 REQUIRED NO_MODULE)

# Eigen's templates take minutes to instrument or to optimise fully, and gain nothing from either. So they are
# compiled alike with and without sanitizers, which also lets the compiler's cache serve both. Under its own
# namespace, this copy can't be merged with one that a host program compiled with other flags. Left alone, it would put
# 256 KiB of panels on the stack, which is more than a host's thread may have.
trainer_component(eigen UNINSTRUMENTED USES ops LIBRARIES Eigen3::Eigen)
set_source_files_properties(routines.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-g0;-fno-sanitize=all"
  COMPILE_DEFINITIONS "Eigen=TrainerEigen;EIGEN_NO_DEBUG;EIGEN_DONT_PARALLELIZE;EIGEN_MPL2_ONLY")
target_compile_definitions(trainer_eigen PRIVATE EIGEN_STACK_ALLOCATION_LIMIT=8192)
