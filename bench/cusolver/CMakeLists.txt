# The one program that links cuSOLVER: it times the bare calls that linalg is measured against.
add_executable(bench_cusolver main.cpp)
set_target_properties(bench_cusolver PROPERTIES OUTPUT_NAME bench-cusolver)
target_link_libraries(bench_cusolver PRIVATE libtrainer::trainer CUDA::cusolver CUDA::cudart_static)
