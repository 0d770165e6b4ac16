trainer_component(data USES core)
