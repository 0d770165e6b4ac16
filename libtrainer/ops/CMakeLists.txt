trainer_component(ops USES allocator)
