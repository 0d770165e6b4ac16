trainer_test(tasks USES models GPU)
