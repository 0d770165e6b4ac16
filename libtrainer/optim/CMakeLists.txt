trainer_component(optim COLD USES nn)
