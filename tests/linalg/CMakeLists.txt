trainer_test(linalg USES linalg)
set_source_files_properties(matrices.cpp PROPERTIES COMPILE_OPTIONS -O2)  # the checks' arithmetic
