add_subdirectory(eigen)
trainer_component(linalg USES core eigen)
