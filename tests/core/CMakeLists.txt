trainer_test(core USES core)
