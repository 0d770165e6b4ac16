trainer_component(interop COLD USES models io streaming FOLDERS c onnx rnn)
