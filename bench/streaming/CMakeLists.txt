add_executable(bench_streaming main.cpp)
set_target_properties(bench_streaming PROPERTIES OUTPUT_NAME bench-streaming)
target_link_libraries(bench_streaming PRIVATE libtrainer::trainer)
