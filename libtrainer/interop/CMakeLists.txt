trainer_component(interop USES models io streaming FOLDERS c onnx rnn)
