find_package(ZLIB REQUIRED)
trainer_test(data USES data LIBRARIES ZLIB::ZLIB)
