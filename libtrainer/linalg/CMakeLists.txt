add_subdirectory(eigen)
trainer_component(linalg HOT "algorithms|.*_ops" USES backend eigen)
