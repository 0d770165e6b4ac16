trainer_component(allocator LIBRARIES Threads::Threads)
