# The library that users link: every component's objects, and only their public headers.
get_property(components GLOBAL PROPERTY TRAINER_COMPONENTS)
get_property(public_folders GLOBAL PROPERTY TRAINER_PUBLIC_FOLDERS)
list(TRANSFORM components REPLACE ".+" "$<TARGET_OBJECTS:trainer_\\0>" OUTPUT_VARIABLE objects)

if(TRAINER_STATIC)
  add_library(trainer_library STATIC ${objects})
  # A plug-in exports none of our names, so two with different releases can share a process.
  target_compile_definitions(trainer_library INTERFACE TRAINER_STATIC)
  target_link_options(trainer_library INTERFACE LINKER:--exclude-libs,libtrainer.a)
else()
  add_library(trainer_library SHARED ${objects})
  configure_file(exports.map.in exports.map @ONLY)
  target_link_options(trainer_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map
                      $<$<NOT:${TRAINER_SANITIZED}>:LINKER:--no-undefined>)
  set_target_properties(trainer_library PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                        LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
endif()
add_library(libtrainer::trainer ALIAS trainer_library)
set_target_properties(trainer_library PROPERTIES OUTPUT_NAME trainer EXPORT_NAME trainer)
target_include_directories(trainer_library PUBLIC "$<BUILD_INTERFACE:${public_folders}>")
target_compile_features(trainer_library PUBLIC cxx_std_20)

find_package(spdlog REQUIRED)
find_package(hwy REQUIRED)
find_package(ZLIB REQUIRED)
# Debian's CMake package for libzip fails unless its command-line tools are installed too.
find_package(PkgConfig REQUIRED)
pkg_check_modules(TRAINER_READERS REQUIRED IMPORTED_TARGET libutf8proc libzip)
target_link_libraries(trainer_library PRIVATE spdlog::spdlog hwy::hwy ZLIB::ZLIB PkgConfig::TRAINER_READERS
                      Threads::Threads ${CMAKE_DL_LIBS})

# Whoever builds the library gets the modules that it loads.
foreach(module trainer_cuda trainer_mpi)
  if(TARGET ${module})
    add_dependencies(trainer_library ${module})
  endif()
endforeach()
