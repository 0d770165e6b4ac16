find_package(hwy 1.0 REQUIRED)

trainer_component(cpu USES core LIBRARIES hwy::hwy Threads::Threads FOLDERS recurrent vector)
# Lets plain loops with roots and selections vectorise. No result changes.
set_source_files_properties(vector/vector_kernels.cpp PROPERTIES
                            COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math")
