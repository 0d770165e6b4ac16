find_package(hwy REQUIRED)

trainer_test(vector USES cpu LIBRARIES hwy::hwy)
