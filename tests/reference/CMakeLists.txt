# Plain float64 mathematics that shares no code with the library. It is the slow side of every comparison,
# so it is optimised and left uninstrumented in every kind of build.
add_library(reference STATIC arrays.cpp layers.cpp losses.cpp optimizers.cpp recurrent.cpp sequence_losses.cpp)
target_include_directories(reference PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_compile_options(reference PRIVATE -O2 -ftree-vectorize -fno-sanitize=all)
