trainer_component(train USES optim data io)
