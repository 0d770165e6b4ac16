trainer_component(allocator HOT .* LIBRARIES Threads::Threads)

# The allocator alone, for programs that want nothing else.
add_library(trainer_allocator_alone STATIC $<TARGET_OBJECTS:trainer_allocator>)
add_library(libtrainer::allocator ALIAS trainer_allocator_alone)
target_include_directories(trainer_allocator_alone PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(trainer_allocator_alone PUBLIC Threads::Threads)
target_compile_features(trainer_allocator_alone PUBLIC cxx_std_20)
set_target_properties(trainer_allocator_alone PROPERTIES OUTPUT_NAME trainer_allocator EXPORT_NAME allocator)
