add_executable(bench_models main.cpp)
set_target_properties(bench_models PROPERTIES OUTPUT_NAME bench-models)
trainer_link_components(bench_models train)
