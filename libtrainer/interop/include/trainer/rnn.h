/* A stack of LSTM or GRU layers as one operation, for a program that has a framework of its own. It takes the
 * place of cudnnRNNForward and its two backward calls, with the equations and the weights of PyTorch.
 *
 * The weights, the data, the stream and all memory are the caller's. A trainer_rnn keeps no data between
 * calls: what backward needs lies in the caller's reserve, so any number of forward passes may come before
 * their backward passes. On a GPU, calls only queue work. Once a shape has run, they take no device memory,
 * wait for nothing, and may be captured in a CUDA graph. Outside such a capture, a short pass that comes
 * again with the same addresses becomes a graph of the library's own, unless the context has no_graphs.
 *
 * trainer.h has the rules for structs, failures and threads.
 */
#ifndef TRAINER_RNN_H
#define TRAINER_RNN_H

#include <trainer/trainer.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C */

typedef struct trainer_rnn trainer_rnn;

typedef struct trainer_rnn_options {
  size_t size;
  const char* cell; /* "lstm" (the default) or "gru" */
  int32_t input;
  int32_t hidden;
  int32_t layers; /* 1 by default */
  int32_t bidirectional;
  int32_t projection; /* LSTM only: the width of h, which is otherwise `hidden` */
  int32_t no_bias;
  int32_t recompute;     /* if not 0, the reserve is far smaller, and backward runs forward again in chunks */
  const char* data_type; /* of x, y, the states and their gradients: "fp32" (the default), "bf16" or "fp16" */
  const char* weight_type; /* of the weights and their gradients; by default data_type */
} trainer_rnn_options;

/* The context gives the device, the engine, the CPU's threads and the precision of a GPU's arithmetic. Its
 * precision "auto" here means one that is at least as exact as data_type. */
TRAINER_API trainer_status trainer_rnn_create(trainer_context* context, const trainer_rnn_options* options,
                                              trainer_rnn** rnn);
TRAINER_API void trainer_rnn_destroy(trainer_rnn* rnn);
/* What was chosen, such as "fused" and "bf16", for the life of `rnn`. */
TRAINER_API const char* trainer_rnn_engine(const trainer_rnn* rnn);
TRAINER_API const char* trainer_rnn_precision(const trainer_rnn* rnn);

/* One batch. Every array is dense and lies on the context's device. x, y, the states and their gradients are
 * aligned to 16 bytes; the workspace and the reserve to 256, or on the CPU to 64. No result may overlap
 * another array. */
typedef struct trainer_rnn_pass {
  size_t size;
  int32_t steps;
  int32_t batch;
  int32_t for_backward; /* if not 0, forward fills the reserve */
  float dropout;        /* on the output of every layer but the last, whether for_backward is set or not */
  /* Equal seeds give equal masks. A graph freezes `seed`, and reads `device_seed` (if not null) on each run.
   */
  uint64_t seed;
  const uint64_t* device_seed;

  /* A table on the host, in the order of PyTorch's parameters(). For each layer and each of its directions:
   * weight_ih and weight_hh; bias_ih and bias_hh, unless no_bias; weight_hr, if there is a projection. */
  const void* const* weights;
  const void* x;          /* [steps, batch, input]; what the padding holds doesn't matter */
  const int32_t* lengths; /* [batch], clamped to 0 to steps; null if all sequences are full */
  /* [steps, batch]; null for none. Where it is not 0, a new sequence starts from a state of zeros. */
  const int32_t* resets;
  const void* h_0; /* [layers * directions, batch, width of h]; null for zeros */
  const void* c_0; /* [layers * directions, batch, hidden]; null for zeros, and for a GRU */
  void* y;         /* [steps, batch, directions * width of h], with zeros in the padding */
  void* h_n;       /* like h_0: the state after each sequence's last step; null if not wanted */
  void* c_n;       /* like c_0; null if not wanted */

  void* stream;    /* a cudaStream_t, null being the default stream; the context's own is not used */
  void* workspace; /* free for other use, in stream order, after each call */
  size_t workspace_bytes;
  void* reserve; /* plain data, which may be copied or moved between forward and backward */
  size_t reserve_bytes;
} trainer_rnn_pass;

/* Each is the gradient of the array of that name in the pass, which must not be null there. */
typedef struct trainer_rnn_gradients {
  size_t size;
  /* Given; null for zeros. */
  const void* y;
  const void* h_n;
  const void* c_n;
  /* Written; null if not wanted. */
  void* x;
  void* h_0;
  void* c_0;
  /* A table like the pass's; null if not wanted. Its arrays are added to, or written if `overwrite` is not 0.
   */
  int32_t overwrite;
  void* const* weights;
} trainer_rnn_gradients;

/* The memory that forward needs, or with `gradients`, that is enough for forward and for backward. The
 * reserve is the same either way. Sizes follow from steps, batch, for_backward, whether there is dropout, and
 * which of the optional arrays are null. Nothing is read, so any address stands for an array that doesn't
 * exist yet. A larger batch may need less, so ask for each shape. */
TRAINER_API trainer_status trainer_rnn_sizes(trainer_rnn* rnn, const trainer_rnn_pass* pass,
                                             const trainer_rnn_gradients* gradients, size_t* workspace_bytes,
                                             size_t* reserve_bytes);

TRAINER_API trainer_status trainer_rnn_forward(trainer_rnn* rnn, const trainer_rnn_pass* pass);

/* `pass` is that of forward, and its arrays hold what they held after it. They may have moved, the stream and
 * the workspace may be others, and of h_n and c_n it only matters whether they are null. Backward uses the
 * reserve up: to run it twice, copy the reserve first. */
TRAINER_API trainer_status trainer_rnn_backward(trainer_rnn* rnn, const trainer_rnn_pass* pass,
                                                const trainer_rnn_gradients* gradients);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
