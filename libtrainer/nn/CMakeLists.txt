trainer_component(nn USES linalg)
