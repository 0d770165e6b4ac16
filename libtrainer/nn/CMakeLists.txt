trainer_component(nn USES core)
