trainer_test(allocator USES allocator)
