trainer_test(tasks USES models)
