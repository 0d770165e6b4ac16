find_path(TRAINER_PROTOZERO_DIR protozero/pbf_writer.hpp REQUIRED)

# The hot files loop over the values of a batch or of a stream.
trainer_component(nn USES linalg FOLDERS layers losses execution onnx
                  HOT "batch_(checks|layout)|ctc_decoding|stream_plan|recurrent_forms|activation|conv1d|layer_norm")

# The registry calls define_NAME for each file NAME.cpp in these folders. Entries that registered themselves
# before main would be dropped from a static library.
file(GLOB files CONFIGURE_DEPENDS layers/*.cpp losses/*.cpp)
list(TRANSFORM files REPLACE ".*/(.*)\\.cpp" "TRAINER_FILE(\\1)")
list(JOIN files "\n" lines)
file(CONFIGURE OUTPUT defining_files.inc CONTENT "${lines}\n")
target_include_directories(trainer_nn PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${TRAINER_PROTOZERO_DIR})
