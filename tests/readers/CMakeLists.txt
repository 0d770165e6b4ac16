find_package(ZLIB REQUIRED)
trainer_test(readers USES readers data LIBRARIES ZLIB::ZLIB)
