add_subdirectory(readers)
trainer_component(models PUBLIC_ONLY USES train streaming linalg readers
                  FOLDERS common report tag classify forecast regress lm ctc)
