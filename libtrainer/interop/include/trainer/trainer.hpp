#pragma once

// The library in one header. Left out, to be included by those who need them:
//   <trainer/cuda.hpp>             vendor handles for the caller's own kernels
//   <trainer/driver.hpp>           a device of one's own under the allocator
//   <trainer/cuda_driver.hpp>      the allocator alone on a GPU; includes CUDA's headers
//   <trainer/handle_registry.hpp>  a capped pool for any library's handles
//   <trainer/linalg_eigen.hpp>     factorisations of Eigen's matrices; includes Eigen
//   <trainer/trainer.h>            the C interface
#include <trainer/arrays.hpp>
#include <trainer/containers.hpp>
#include <trainer/context.hpp>
#include <trainer/crf.hpp>
#include <trainer/ctc.hpp>
#include <trainer/custom.hpp>
#include <trainer/dataset.hpp>
#include <trainer/export.hpp>
#include <trainer/gather.hpp>
#include <trainer/group.hpp>
#include <trainer/inspect.hpp>
#include <trainer/layers.hpp>
#include <trainer/linalg.hpp>
#include <trainer/memory.hpp>
#include <trainer/model.hpp>
#include <trainer/model_file.hpp>
#include <trainer/program.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/sequence_data.hpp>
#include <trainer/streaming.hpp>
#include <trainer/tasks.hpp>
#include <trainer/text_data.hpp>
#include <trainer/training.hpp>
#include <trainer/word_vectors.hpp>
