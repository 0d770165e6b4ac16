/* The C interface: trains on plain arrays to tell whether a sequence rises or falls, saves the model, loads
 * it and predicts.
 *
 *     cc c_interface.c $(pkg-config --cflags --libs libtrainer) -lm
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <trainer/trainer.h>

enum { STEPS = 12, COUNT = 256, CLASSES = 2 };

static void check(trainer_status status) {
  if (status == TRAINER_OK) return;
  fprintf(stderr, "%s\n", trainer_last_error());
  exit(1);
}

static int32_t report(void* user, int32_t epoch, const trainer_score* training,
                      const trainer_score* validation) {
  (void)user;
  (void)validation;
  printf("epoch %d: loss %.3f\n", (int)epoch, training->loss);
  return training->loss < 0.01; /* good enough */
}

int main(void) {
  static float values[STEPS][COUNT], scores[COUNT][CLASSES];
  static int32_t lengths[COUNT], labels[COUNT];
  for (int b = 0; b < COUNT; ++b) {
    labels[b] = b % 2;
    lengths[b] = 5 + b % 7;
    for (int t = 0; t < lengths[b]; ++t) values[t][b] = (float)(sin(b) + (labels[b] ? 0.2 : -0.2) * t);
  }
  const trainer_sequences input = {.size = sizeof input,
                                   .values = values,
                                   .lengths = lengths,
                                   .steps = STEPS,
                                   .batch = COUNT,
                                   .features = 1};
  const trainer_sequences target = {.size = sizeof target, .values = labels, .steps = 1, .batch = COUNT};

  trainer_context* context = NULL;
  trainer_model* model = NULL;
  const trainer_recurrent_options lstm = {.size = sizeof lstm, .input = 1, .hidden = 16};
  check(trainer_context_create(NULL, &context));
  check(trainer_model_create(context, 1, &model));
  check(trainer_model_add_lstm(model, "lstm", &lstm));
  check(trainer_model_add_final_state(model));
  check(trainer_model_add_linear(model, "head", 16, CLASSES));

  trainer_training* training = NULL;
  const trainer_training_options options = {.size = sizeof options, .rate = 0.02, .clip = 1};
  const trainer_fit_options fit = {.size = sizeof fit, .epochs = 50, .on_epoch = report};
  check(trainer_training_create(model, &options, &training));
  check(trainer_training_fit(training, &input, &target, &fit));
  check(trainer_model_save(model, "slopes.safetensors"));
  trainer_training_destroy(training);
  trainer_model_destroy(model);

  check(trainer_model_load(context, "slopes.safetensors", &model));
  check(trainer_model_predict(model, &input, &scores[0][0], (size_t)COUNT * CLASSES));
  int right = 0;
  for (int b = 0; b < COUNT; ++b) right += (scores[b][1] > scores[b][0]) == labels[b];
  printf("%d of %d right on %s\n", right, COUNT, trainer_context_device(context));
  trainer_model_destroy(model);
  trainer_context_destroy(context);
  return right > 0.95 * COUNT ? 0 : 1;
}
