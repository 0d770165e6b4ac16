trainer_component(interop USES models io FOLDERS c onnx rnn)
