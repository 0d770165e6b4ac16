trainer_component(nn USES linalg FOLDERS layers losses execution)
