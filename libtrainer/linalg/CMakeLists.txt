add_subdirectory(eigen)
trainer_component(linalg USES backend eigen)
