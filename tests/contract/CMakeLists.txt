trainer_test(contract USES train LIBRARIES reference ${CMAKE_DL_LIBS} GPU)
# This file converts and compares millions of weights, and holds no assertion.
set_source_files_properties(runner.cpp PROPERTIES COMPILE_OPTIONS -O1)
