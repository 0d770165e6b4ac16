/* libtrainer for C99 and later, and for any language that can call C.
 *
 * A function that can fail returns a status, leaves its objects usable and its results unwritten, and never
 * throws. Strings are UTF-8. A context and all that is made from it serve one thread at a time.
 *
 * Each struct starts with its own size, and a field that is 0 takes its default:
 *
 *     trainer_context_options options = {.size = sizeof options, .device = "cpu"};
 *
 * So structs can grow: a program runs with any later library, and with an earlier one if it sets no field
 * that is unknown there. A null pointer to options stands for all defaults.
 */
#ifndef TRAINER_TRAINER_H
#define TRAINER_TRAINER_H

#include <stddef.h>
#include <stdint.h>

#include <trainer/detail/export.hpp>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C */

typedef enum trainer_status {
  TRAINER_OK = 0,
  TRAINER_INVALID_ARGUMENT = 1, /* a wrong option, shape, label or length, or a null pointer */
  TRAINER_DATA_ERROR = 2,       /* an input file is missing, malformed or corrupt */
  TRAINER_IO_ERROR = 3,
  TRAINER_OUT_OF_MEMORY = 4,
  TRAINER_UNAVAILABLE = 5, /* the device, engine or precision that was named can't be used here */
  TRAINER_DEVICE_ERROR = 6,
  TRAINER_DIVERGED = 7,
  TRAINER_OTHER_ERROR = 8
} trainer_status;

/* The cause and remedy of this thread's last failure, until its next one. */
TRAINER_API const char* trainer_last_error(void);
/* Such as "0.2.0". */
TRAINER_API const char* trainer_version(void);

/* Handles may be destroyed in any order. Destroying null does nothing. */
typedef struct trainer_context trainer_context;
typedef struct trainer_model trainer_model;
typedef struct trainer_training trainer_training;
typedef struct trainer_stream trainer_stream;

/* Contexts */

enum { TRAINER_LOG_INFO = 1, TRAINER_LOG_WARNING = 2 };

typedef struct trainer_context_options {
  size_t size;
  const char* device;    /* "auto" (the default), "cpu", "cuda" or "cuda:N" */
  const char* engine;    /* "auto", "cudnn" or "fused" */
  const char* precision; /* "auto", "fp32", "tf32", "bf16" or "fp16" */
  size_t memory_limit;   /* in bytes */
  int32_t threads;       /* by default as many as the process may use */
  int32_t use_stream;    /* if not 0, work is queued on `stream` */
  void* stream;          /* a cudaStream_t */
  void (*log)(void* user, int32_t level, const char* message);
  void* user;
  /* If not 0, no CUDA graph is captured: for a host whose other threads call cudaDeviceSynchronize. */
  int32_t no_graphs;
  int32_t recompute; /* if not 0, recurrent layers train in less memory and more time */
} trainer_context_options;

TRAINER_API trainer_status trainer_context_create(const trainer_context_options* options,
                                                  trainer_context** context);
TRAINER_API void trainer_context_destroy(trainer_context* context);
/* "cpu" or "cuda:N", for the context's life. */
TRAINER_API const char* trainer_context_device(const trainer_context* context);
/* Waits for the queued work. */
TRAINER_API trainer_status trainer_context_synchronize(trainer_context* context);
/* Gives back all memory but weights and optimizer state. The next step takes what it needs. */
TRAINER_API trainer_status trainer_context_trim(trainer_context* context);

/* The caller's arrays: time-major and padded. They are never written to or kept. One label or row of values
 * for each sequence has steps = 1. */
typedef struct trainer_sequences {
  size_t size;
  const void* values;     /* float [steps, batch, features], or int32_t [steps, batch] */
  const int32_t* lengths; /* [batch], or null if all sequences are full */
  int32_t steps;
  int32_t batch;
  int32_t features;  /* 0 for ids and labels */
  int32_t on_device; /* if not 0, both arrays lie on the context's GPU, and are read in stream order */
  /* An input may have further fields of the batch chained to it, such as "resets" or a head's target. */
  const char* name; /* of such a field; not read in the first */
  const struct trainer_sequences* next;
} trainer_sequences;

/* Models: layers in turn, all added before the first use. A layer's name prefixes those of its weights, as in
 * PyTorch; if it is null, the layer's position does. */

typedef struct trainer_recurrent_options {
  size_t size;
  int32_t input;
  int32_t hidden;
  int32_t layers; /* 1 by default */
  int32_t bidirectional;
  int32_t projection; /* LSTM only: the width of its output */
  float dropout;      /* on the output of every layer */
} trainer_recurrent_options;

TRAINER_API trainer_status trainer_model_create(trainer_context* context, uint64_t seed,
                                                trainer_model** model);
TRAINER_API void trainer_model_destroy(trainer_model* model);

/* Adds any built-in layer, described in JSON as in a model file, with the C++ names of its options:
 *
 *     {"type": "residual", "name": "block", "children": [{"type": "activation", "kind": "gelu"}]}
 */
TRAINER_API trainer_status trainer_model_add(trainer_model* model, const char* description);

TRAINER_API trainer_status trainer_model_add_lstm(trainer_model* model, const char* name,
                                                  const trainer_recurrent_options* options);
TRAINER_API trainer_status trainer_model_add_gru(trainer_model* model, const char* name,
                                                 const trainer_recurrent_options* options);
TRAINER_API trainer_status trainer_model_add_linear(trainer_model* model, const char* name, int32_t input,
                                                    int32_t output);
TRAINER_API trainer_status trainer_model_add_embedding(trainer_model* model, const char* name,
                                                       int32_t symbols, int32_t width);
TRAINER_API trainer_status trainer_model_add_dropout(trainer_model* model, float rate);
/* These two leave one step of each sequence. */
TRAINER_API trainer_status trainer_model_add_final_state(trainer_model* model);
TRAINER_API trainer_status trainer_model_add_mean_pool(trainer_model* model);
/* Keeps the weights of the layer at that position, from 0, as they are, or lets them learn again. */
TRAINER_API trainer_status trainer_model_set_frozen(trainer_model* model, int32_t layer, int32_t frozen);

/* Writes [steps, batch, features] to `output`, which lies where the input does and holds exactly `count`
 * floats. On the device, this is only queued. */
TRAINER_API trainer_status trainer_model_predict(trainer_model* model, const trainer_sequences* input,
                                                 float* output, size_t count);

/* The steps, batch and features of a result for such an input: of an "output" layer or a final state with
 * that name, or with null of the model's own. It reads none of the input's arrays. */
TRAINER_API trainer_status trainer_model_output_shape(trainer_model* model, const trainer_sequences* input,
                                                      const char* name, int32_t shape[3]);

/* Room on the host for one result, and for any that are chained to it. */
typedef struct trainer_output {
  size_t size;
  const char* name; /* as above */
  float* values;
  size_t count;     /* of the values, exactly */
  int32_t* lengths; /* [batch]; null if not wanted */
  const struct trainer_output* next;
} trainer_output;

TRAINER_API trainer_status trainer_model_predict_all(trainer_model* model, const trainer_sequences* input,
                                                     const trainer_output* outputs);

/* A model's tensors are its parameters, and then the states that its layers carry from batch to batch. */
typedef struct trainer_tensor_info {
  size_t size;
  const char* name; /* for the model's life */
  size_t count;     /* of its floats */
  int64_t shape[4];
  int32_t rank;
  int32_t is_state;
} trainer_tensor_info;

TRAINER_API trainer_status trainer_model_tensor_count(trainer_model* model, int32_t* count);
TRAINER_API trainer_status trainer_model_tensor_info(trainer_model* model, int32_t index,
                                                     trainer_tensor_info* info);
/* Copy all `count` floats of one to the host, or from it. */
TRAINER_API trainer_status trainer_model_get_tensor(trainer_model* model, const char* name, float* values,
                                                    size_t count);
TRAINER_API trainer_status trainer_model_set_tensor(trainer_model* model, const char* name,
                                                    const float* values, size_t count);
TRAINER_API trainer_status trainer_model_reset_states(trainer_model* model);
/* Moves the states that are carried in training on through the input, without learning. */
TRAINER_API trainer_status trainer_model_warm_up(trainer_model* model, const trainer_sequences* input);

/* Text that is saved and loaded with the model. A null value removes the key. */
TRAINER_API trainer_status trainer_model_set_metadata(trainer_model* model, const char* key,
                                                      const char* value);
/* Null if there is no such key, or index from 0. Valid until that key is next set. */
TRAINER_API const char* trainer_model_metadata(const trainer_model* model, const char* key);
TRAINER_API const char* trainer_model_metadata_key(const trainer_model* model, int32_t index);

/* A safetensors file, which is replaced as a whole or not at all. */
TRAINER_API trainer_status trainer_model_save(const trainer_model* model, const char* path);
/* Gives the layers alone. Those of a model that the trainer program made take and give scaled numbers and
 * ids, not the data's own units: use trainer_ready_model_load for such a file. */
TRAINER_API trainer_status trainer_model_load(trainer_context* context, const char* path,
                                              trainer_model** model);
/* The same from a file's bytes, which are not kept. */
TRAINER_API trainer_status trainer_model_load_bytes(trainer_context* context, const void* bytes, size_t count,
                                                    trainer_model** model);
/* Fills the weights from a file that may be PyTorch's state_dict, whose keys start with `prefix` (or null).
 */
TRAINER_API trainer_status trainer_model_load_weights(trainer_model* model, const char* path,
                                                      const char* prefix);
/* `format` is "torch" or "onnx". */
TRAINER_API trainer_status trainer_model_export(const trainer_model* model, const char* format,
                                                const char* path);

/* Streaming: a copy of a causal model's weights and the state of some streams, run on the CPU a step or a
 * block at a time. It needs neither the model nor its context afterwards, and serves one thread at a time.
 * Running, resetting and copying states neither allocate nor lock, unless they fail. */

typedef struct trainer_stream_options {
  size_t size;
  int32_t streams; /* 1 by default */
  /* The fields that lie side by side in a step, and the features of each; by default "input" alone. */
  int32_t field_count;
  const char* const* fields;
  const int32_t* widths;
} trainer_stream_options;

TRAINER_API trainer_status trainer_stream_create(const trainer_model* model,
                                                 const trainer_stream_options* options,
                                                 trainer_stream** stream);
TRAINER_API void trainer_stream_destroy(trainer_stream* stream);
/* The floats of one stream: in a step's input (0 for ids), in its output, and in its state. */
TRAINER_API int32_t trainer_stream_input(const trainer_stream* stream);
TRAINER_API int32_t trainer_stream_output(const trainer_stream* stream);
TRAINER_API int32_t trainer_stream_state_size(const trainer_stream* stream);
/* From [steps, streams, input], or ids [steps, streams], to [steps, streams, output]. They must not overlap.
 */
TRAINER_API trainer_status trainer_stream_run(trainer_stream* stream, const float* input, size_t steps,
                                              float* output);
TRAINER_API trainer_status trainer_stream_run_ids(trainer_stream* stream, const int32_t* ids, size_t steps,
                                                  float* output);
/* `index` is that of a stream, from 0. Reset takes -1 for all. */
TRAINER_API trainer_status trainer_stream_reset(trainer_stream* stream, int32_t index);
TRAINER_API trainer_status trainer_stream_get_state(const trainer_stream* stream, int32_t index, float* state,
                                                    size_t count);
TRAINER_API trainer_status trainer_stream_set_state(trainer_stream* stream, int32_t index, const float* state,
                                                    size_t count);
/* Takes the present weights of a model with the same layers. It may be called on that model's thread while
 * another runs the stream. */
TRAINER_API trainer_status trainer_stream_update(trainer_stream* stream, const trainer_model* model);

/* Training */

typedef struct trainer_training_options {
  size_t size;
  /* "cross_entropy" (the default; the label -1 is left out), "mse", "mae", "huber", "binary_cross_entropy",
   * "quantile", "error_to_signal", "ctc" or "crf". Or JSON with its options and a field of "weights":
   * {"type": "huber", "delta": 2}. Or a list of those as heads, each with its "output", "target" and
   * "weight". */
  const char* loss;
  const char* optimizer; /* "adam" (the default), "adamw" or "sgd" */
  double rate;           /* by default 0.001, and 0.1 for SGD */
  double momentum;       /* SGD only */
  double weight_decay;   /* none by default, also for AdamW */
  double clip;           /* the largest norm of the gradient */
} trainer_training_options;

typedef struct trainer_score {
  size_t size;
  double loss;     /* the mean over targets; NaN if there were none */
  double accuracy; /* for cross-entropy */
} trainer_score;

typedef struct trainer_fit_options {
  size_t size;
  int32_t epochs;     /* 10 by default */
  int32_t batch_size; /* 32 by default */
  /* With these, the model ends with the weights of the epoch that did best on them. */
  const trainer_sequences* validation_input;
  const trainer_sequences* validation_target;
  /* Epochs count from 1, and `validation` is null without such data. Returning other than 0 cancels. */
  int32_t (*on_epoch)(void* user, int32_t epoch, const trainer_score* training,
                      const trainer_score* validation);
  void* user;
} trainer_fit_options;

TRAINER_API trainer_status trainer_training_create(trainer_model* model,
                                                   const trainer_training_options* options,
                                                   trainer_training** training);
TRAINER_API void trainer_training_destroy(trainer_training* training);

/* Runs epochs of shuffled batches over all of the sequences, which lie on the host. */
TRAINER_API trainer_status trainer_training_fit(trainer_training* training, const trainer_sequences* input,
                                                const trainer_sequences* target,
                                                const trainer_fit_options* options);
/* Makes the running fit, or else the next, return TRAINER_OK before another step, with the latest weights.
 * Unlike all else, this may be called from any thread or a signal handler. */
TRAINER_API void trainer_training_cancel(trainer_training* training);

/* Queues one update on a batch. Arrays on the host are free for other use on return. */
TRAINER_API trainer_status trainer_training_step(trainer_training* training, const trainer_sequences* input,
                                                 const trainer_sequences* target);
/* Waits for the steps queued since it was last called, and scores them. */
TRAINER_API trainer_status trainer_training_take_progress(trainer_training* training, trainer_score* score);
/* Scores a batch without dropout, and changes no weight. */
TRAINER_API trainer_status trainer_training_evaluate(trainer_training* training,
                                                     const trainer_sequences* input,
                                                     const trainer_sequences* target, trainer_score* score);
TRAINER_API trainer_status trainer_training_set_rate(trainer_training* training, double rate);

/* Ready models: those that the trainer program saves, with their vocabularies and scalers. They take and give
 * the units of the training file, and a call leaves no state behind. */

typedef struct trainer_ready_model trainer_ready_model;
typedef struct trainer_ready_stream trainer_ready_stream;

/* One sequence, sentence or text. Set the fields that the model's task takes. */
typedef struct trainer_sample {
  size_t size;
  int64_t steps;            /* the rows of `values` and `times`, or the number of `words` */
  const double* values;     /* [steps, input columns]; a category is its index, and NaN is a missing value */
  const double* times;      /* for a forecast that was trained with dates: local time in seconds since 1970 */
  const char* const* words; /* to tag */
  const char* text;         /* to classify, or for a language model to score */
} trainer_sample;

/* A row for each word, step or step ahead, or one for the whole. The caller sets `size`. The arrays are the
 * model's, until its next prediction. */
typedef struct trainer_prediction {
  size_t size;
  int64_t rows;
  int64_t columns;
  const double* values; /* [rows, columns]: targets, each class's probability or a text's loss; or null */
  const char* const* labels; /* [rows]: tags, classes, a transcript or the next character; or null */
} trainer_prediction;

/* `path` is a run folder or a model file. */
TRAINER_API trainer_status trainer_ready_model_load(trainer_context* context, const char* path,
                                                    trainer_ready_model** model);
/* From the contents of a model file, which are not kept. */
TRAINER_API trainer_status trainer_ready_model_load_bytes(trainer_context* context, const void* bytes,
                                                          size_t count, trainer_ready_model** model);
TRAINER_API void trainer_ready_model_destroy(trainer_ready_model* model);

/* Names, for the model's life. Columns and categories count from 0, and past the last one the result is null.
 */
TRAINER_API const char* trainer_ready_model_task(const trainer_ready_model* model);
TRAINER_API const char* trainer_ready_model_input(const trainer_ready_model* model, int32_t column);
TRAINER_API const char* trainer_ready_model_category(const trainer_ready_model* model, int32_t column,
                                                     int32_t index);
TRAINER_API const char* trainer_ready_model_output(const trainer_ready_model* model, int32_t column);

TRAINER_API trainer_status trainer_ready_model_predict(trainer_ready_model* model,
                                                       const trainer_sample* sample,
                                                       trainer_prediction* prediction);

/* Runs a one-way model a step at a time on the CPU. A stream serves one thread at a time, which needn't be
 * the context's. */
TRAINER_API trainer_status trainer_ready_stream_create(const trainer_ready_model* model,
                                                       trainer_ready_stream** stream);
TRAINER_API void trainer_ready_stream_destroy(trainer_ready_stream* stream);
/* [steps, input columns] to [steps, output columns]. It neither allocates nor locks. */
TRAINER_API trainer_status trainer_ready_stream_run(trainer_ready_stream* stream, const double* rows,
                                                    int64_t steps, double* outputs);
/* A tagger takes a word and gives its tag; a language model takes text and gives the likeliest next
 * character. The label is the stream's, until its next call. */
TRAINER_API trainer_status trainer_ready_stream_run_text(trainer_ready_stream* stream, const char* text,
                                                         const char** label);
TRAINER_API void trainer_ready_stream_reset(trainer_ready_stream* stream);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#include <trainer/rnn.h>

#endif
