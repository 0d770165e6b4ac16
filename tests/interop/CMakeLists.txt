trainer_test(interop LIBRARIES libtrainer::trainer reference GPU)

# For frameworks.py, which CTest doesn't run because it needs PyTorch and ONNX Runtime.
add_executable(predict_tensors programs/predict_tensors.cpp)
target_link_libraries(predict_tensors PRIVATE libtrainer::trainer)
target_compile_options(predict_tensors PRIVATE -O0)
