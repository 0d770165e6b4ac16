find_package(ZLIB REQUIRED)

trainer_component(data USES core LIBRARIES ZLIB::ZLIB FOLDERS text table arrays)
