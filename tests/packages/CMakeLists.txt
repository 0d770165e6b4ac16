# check.sh compiles these against an installed library. They are listed here for the linter.
add_library(package_programs OBJECT EXCLUDE_FROM_ALL first_step.cpp host.cpp isolated_solve.cpp)
target_link_libraries(package_programs PRIVATE libtrainer::trainer)
