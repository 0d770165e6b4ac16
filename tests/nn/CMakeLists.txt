trainer_test(nn USES train streaming LIBRARIES reference GPU)
