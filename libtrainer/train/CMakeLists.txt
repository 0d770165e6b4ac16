trainer_component(train COLD USES optim data io)
