trainer_test(io USES io)
