trainer_component(train HOT fingerprint USES optim data io)
