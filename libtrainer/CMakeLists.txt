# The library that users link: every component's objects, and only their public headers.
get_property(components GLOBAL PROPERTY TRAINER_COMPONENTS)
get_property(public_folders GLOBAL PROPERTY TRAINER_PUBLIC_FOLDERS)
list(TRANSFORM components PREPEND trainer_)

add_library(trainer SHARED)
add_library(libtrainer::trainer ALIAS trainer)
target_link_libraries(trainer PRIVATE ${components})
target_include_directories(trainer PUBLIC "$<BUILD_INTERFACE:${public_folders}>")
target_compile_features(trainer PUBLIC cxx_std_20)
set_target_properties(trainer PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
