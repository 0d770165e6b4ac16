# What a wheel has beside the Python files: the library, its CUDA module and the libraries that it needs.
find_program(TRAINER_PATCHELF patchelf REQUIRED)

if(TARGET trainer_cuda)
  install(TARGETS trainer_cuda DESTINATION libtrainer/lib/${TRAINER_MODULE_FOLDER} COMPONENT python)
endif()
install(CODE "
  set(library \"$<TARGET_FILE:trainer_library>\")
  set(folder \"\${CMAKE_INSTALL_PREFIX}/libtrainer/lib\")
  set(patchelf \"${TRAINER_PATCHELF}\")
  set(strip \"${CMAKE_STRIP}\")
  include(\"${CMAKE_CURRENT_SOURCE_DIR}/bundle.cmake\")" COMPONENT python)
