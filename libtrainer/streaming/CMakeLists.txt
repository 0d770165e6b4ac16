trainer_component(streaming USES nn)
