find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(TRAINER_READERS REQUIRED IMPORTED_TARGET libutf8proc libzip)

trainer_component(readers USES core LIBRARIES ZLIB::ZLIB nlohmann_json::nlohmann_json PkgConfig::TRAINER_READERS
                  FOLDERS text table arrays)

# These run once a file and consist largely of messages; optimising them for speed only slows the build.
set_source_files_properties(formats.cpp arrays/sequences.cpp arrays/zip.cpp table/class_roles.cpp table/layout.cpp
                            table/names.cpp table/roles.cpp table/task_inference.cpp table/time_columns.cpp
                            table/timeline.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<AND:$<CONFIG:Release>,$<NOT:${TRAINER_SANITIZED}>>:-Os>)
