trainer_component(train USES optim)
