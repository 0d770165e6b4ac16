if(TARGET trainer_cli)
  trainer_test(cli LIBRARIES libtrainer::trainer GPU)
  add_dependencies(test_cli trainer_cli)
  # Sanitizers keep freed memory, so the process grows.
  string(LENGTH "${TRAINER_SANITIZE}" sanitized)
  target_compile_definitions(test_cli PRIVATE TEST_SANITIZED=$<BOOL:${sanitized}>)
endif()
