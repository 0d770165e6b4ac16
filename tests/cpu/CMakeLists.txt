find_package(hwy REQUIRED)

trainer_test(cpu USES train LIBRARIES hwy::hwy)
