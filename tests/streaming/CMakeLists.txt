trainer_test(streaming USES streaming train GPU)
