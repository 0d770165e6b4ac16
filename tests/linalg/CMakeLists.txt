find_package(Eigen3 REQUIRED NO_MODULE)

trainer_test(linalg USES linalg LIBRARIES Eigen3::Eigen GPU)
set_source_files_properties(matrices.cpp PROPERTIES COMPILE_OPTIONS -O2)  # the checks' arithmetic
add_dependencies(test_linalg trainer_solver mock_nvml)

# A program that the tests start. It lies beside them.
function(test_program name component)
  add_executable(${name} programs/${name}.cpp)
  trainer_link_components(${name} ${component})
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_include_directories(${name} PRIVATE ..)
  target_compile_options(${name} PRIVATE -O0)
  add_dependencies(test_linalg ${name})
endfunction()

test_program(simulated_helper linalg)
test_program(first_solve linalg)
if(TRAINER_WITH_CUDA)
  test_program(card_holder system CUDA::cudart_static)
endif()
