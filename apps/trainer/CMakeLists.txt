find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(trainer_cli ${sources})
set_target_properties(trainer_cli PROPERTIES OUTPUT_NAME trainer)
target_link_libraries(trainer_cli PRIVATE libtrainer::trainer trainer_bench trainer_doctor CLI11::CLI11
                      tomlplusplus::tomlplusplus)
trainer_compile_quickly(trainer_cli)
# These run once, and take three times as long to compile with optimisation.
set_source_files_properties(command_line.cpp config_file.cpp parser.cpp PROPERTIES COMPILE_OPTIONS -O0
                            SKIP_PRECOMPILE_HEADERS ON)
