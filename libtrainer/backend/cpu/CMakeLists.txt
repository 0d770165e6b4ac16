find_package(hwy 1.0 REQUIRED)

trainer_component(cpu USES core LIBRARIES hwy::hwy Threads::Threads FOLDERS recurrent vector)
# Tiles stay in registers only if their loops are unrolled, whatever the build type. The other two options let
# plain loops with roots and selections vectorise, and change no result.
set_source_files_properties(vector/vector_kernels.cpp PROPERTIES
                            COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
