trainer_component(streaming USES cpu nn)
