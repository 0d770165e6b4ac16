find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

trainer_component(io USES nn LIBRARIES nlohmann_json::nlohmann_json ZLIB::ZLIB)
