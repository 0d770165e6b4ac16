trainer_test(nn USES train GPU)
