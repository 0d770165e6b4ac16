trainer_test(fit USES train GPU)
