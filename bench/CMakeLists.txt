# The benchmarks of the trainer program. They see only what any user of the library sees.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(trainer_bench OBJECT ${sources})
trainer_compile_quickly(trainer_bench)
target_include_directories(trainer_bench PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(trainer_bench PUBLIC libtrainer::trainer)
add_dependencies(trainer_bench trainer_probe)
