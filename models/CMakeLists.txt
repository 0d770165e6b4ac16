add_subdirectory(readers)
trainer_component(models PUBLIC_ONLY HOT "features|series|forecast_windows|scores|sequence_sets|sentences"
                  USES train streaming linalg readers
                  FOLDERS common report tag classify forecast regress lm ctc)
