find_package(hwy 1.0 REQUIRED)

trainer_component(cpu HOT .* USES core LIBRARIES hwy::hwy Threads::Threads FOLDERS recurrent vector)
# Plain loops vectorise only at -O3, so that holds for every build type, except under sanitizers, where it takes
# minutes to compile. The other options admit roots and selections to those loops, and change no result.
set(level -O3)
if(TRAINER_SANITIZE)
  set(level -O0)
endif()
set_source_files_properties(vector/vector_kernels.cpp PROPERTIES
                            COMPILE_OPTIONS "${level};-fno-math-errno;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
# It calls each operation's specialisation of execute, which can't be defined after that in the same unit.
set_source_files_properties(cpu_backend.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
