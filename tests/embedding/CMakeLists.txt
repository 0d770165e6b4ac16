trainer_test(embedding USES train GPU)
