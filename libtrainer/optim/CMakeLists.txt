trainer_component(optim USES nn)
