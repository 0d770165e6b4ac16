find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(TRAINER_READERS REQUIRED IMPORTED_TARGET libutf8proc libzip)

trainer_component(readers USES core LIBRARIES ZLIB::ZLIB nlohmann_json::nlohmann_json PkgConfig::TRAINER_READERS
                  FOLDERS text table arrays)
