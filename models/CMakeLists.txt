trainer_component(models PUBLIC_ONLY USES train io data linalg)
