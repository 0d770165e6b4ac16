#include <trainer/trainer.h>

#include <pthread.h>

#include <cmath>
#include <cstddef>
#include <thread>

#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "support/contexts.hpp"

#define CHECK_STATUS(call, status, part)                                      \
  do {                                                                        \
    CHECK((call) == (status));                                                \
    INFO(trainer_last_error());                                               \
    CHECK(std::string(trainer_last_error()).find(part) != std::string::npos); \
  } while (false)

namespace {

// No struct may end in padding, where a later release would put a field.
template <class Struct>
constexpr bool ends_at(std::size_t last_offset, std::size_t last_size) {
  return sizeof(Struct) == last_offset + last_size;
}
static_assert(ends_at<trainer_context_options>(offsetof(trainer_context_options, recompute),
                                               sizeof(int32_t)));
static_assert(ends_at<trainer_sequences>(offsetof(trainer_sequences, next), sizeof(void*)));
static_assert(ends_at<trainer_output>(offsetof(trainer_output, next), sizeof(void*)));
static_assert(ends_at<trainer_tensor_info>(offsetof(trainer_tensor_info, is_state), sizeof(int32_t)));
static_assert(ends_at<trainer_stream_options>(offsetof(trainer_stream_options, widths), sizeof(void*)));
static_assert(ends_at<trainer_recurrent_options>(offsetof(trainer_recurrent_options, dropout),
                                                 sizeof(float)));
static_assert(ends_at<trainer_training_options>(offsetof(trainer_training_options, clip), sizeof(double)));
static_assert(ends_at<trainer_score>(offsetof(trainer_score, accuracy), sizeof(double)));
static_assert(ends_at<trainer_fit_options>(offsetof(trainer_fit_options, user), sizeof(void*)));

void must(trainer_status status) {
  INFO(trainer_last_error());
  REQUIRE(status == TRAINER_OK);
}

constexpr int steps = 8, count = 48, symbols = 4;

/// Ids, each to be tagged with the one before it. The padding is out of range.
struct Tagger {
  explicit Tagger(const char* device = "cpu") {
    trainer::Random random(1);
    for (int b = 0; b < count; ++b) {
      lengths[b] = b % steps;
      for (int t = 0; t < lengths[b]; ++t) {
        ids[t * count + b] = static_cast<int>(random.below(symbols));
        tags[t * count + b] = t > 0 ? ids[(t - 1) * count + b] : -1;
      }
    }
    const trainer_context_options machine{.size = sizeof machine, .device = device};
    const trainer_recurrent_options gru{.size = sizeof gru, .input = 8, .hidden = 16};
    const trainer_training_options options{.size = sizeof options, .rate = 0.03};
    must(trainer_context_create(&machine, &context));
    must(trainer_model_create(context, 7, &model));
    must(trainer_model_add_embedding(model, nullptr, symbols, 8));
    must(trainer_model_add_dropout(model, 0.1F));
    must(trainer_model_add_gru(model, "gru", &gru));
    must(trainer_model_add_linear(model, "head", 16, symbols));
    must(trainer_training_create(model, &options, &training));
  }
  Tagger(const Tagger&) = delete;
  Tagger& operator=(const Tagger&) = delete;
  ~Tagger() {  // in the order of creation
    trainer_context_destroy(context);
    trainer_model_destroy(model);
    trainer_training_destroy(training);
  }

  std::vector<float> predict(trainer_model* other = nullptr) const {
    std::vector<float> output(ids.size() * symbols);
    must(trainer_model_predict(other != nullptr ? other : model, &input, output.data(), output.size()));
    return output;
  }

  std::vector<int32_t> ids = std::vector(std::size_t{steps} * count, 99), tags = ids,
                       lengths = std::vector(count, 0);
  trainer_sequences input{sizeof input, ids.data(), lengths.data(), steps, count};
  trainer_sequences target{sizeof target, tags.data(), lengths.data(), steps, count};
  trainer_context* context = nullptr;
  trainer_model* model = nullptr;
  trainer_training* training = nullptr;
};

void check_fit_save_load(const char* device) {
  const Tagger job(device);
  int epochs = 0;
  const trainer_fit_options options{.size = sizeof options,
                                    .epochs = 100,
                                    .batch_size = 10,
                                    .validation_input = &job.input,
                                    .validation_target = &job.target,
                                    .on_epoch = [](void* user, int32_t epoch, const trainer_score*,
                                                   const trainer_score* validation) -> int32_t {
                                      *static_cast<int*>(user) = epoch;
                                      return validation->accuracy == 1;
                                    },
                                    .user = &epochs};
  must(trainer_training_fit(job.training, &job.input, &job.target, &options));
  CHECK((epochs > 1 && epochs < 100));
  trainer_score score{sizeof score};
  must(trainer_context_trim(job.context));
  must(trainer_training_evaluate(job.training, &job.input, &job.target, &score));
  CHECK(score.accuracy == 1);

  const test::TemporaryFolder folder;
  trainer_model* loaded = nullptr;
  must(trainer_model_save(job.model, (folder.path() / "model").c_str()));
  must(trainer_model_load(job.context, (folder.path() / "model").c_str(), &loaded));
  CHECK((job.predict(loaded) == job.predict()));
  trainer_model_destroy(loaded);

  const Tagger fresh(device);
  CHECK((fresh.predict() != job.predict()));
  must(trainer_model_export(job.model, "torch", (folder.path() / "torch").c_str()));
  must(trainer_model_load_weights(fresh.model, (folder.path() / "torch").c_str(), nullptr));
  CHECK((fresh.predict() == job.predict()));
}

}  // namespace

TEST_CASE("C fits, saves and loads") { check_fit_save_load("cpu"); }

TEST_CASE("C fits, saves and loads on the GPU", "[gpu]") {
  if (test::gpu_context()) check_fit_save_load("cuda");
}

TEST_CASE("C's steps give the bits of C++'s") {
  using namespace trainer;
  const Tagger job;
  Model model(Context({.device = "cpu"}), {.seed = 7});
  model.add<Embedding>({symbols, 8});
  model.add<Dropout>({0.1F});
  model.add<Gru>({.input = 8, .hidden = 16}).set_name("gru");
  model.add<Linear>({16, symbols}).set_name("head").set_frozen(true);
  must(trainer_model_set_frozen(job.model, 3, 1));
  Trainer training(model, CrossEntropy(), Adam{.rate = 0.01});
  must(trainer_training_set_rate(job.training, 0.01));

  const Tensor lengths({count}, job.lengths);
  const Batch batch({Tensor({steps, count}, job.ids), lengths}, {Tensor({steps, count}, job.tags), lengths});
  for (int step = 0; step < 5; ++step) {
    training.step(batch);
    must(trainer_training_step(job.training, &job.input, &job.target));
  }
  trainer_score score{sizeof score};
  must(trainer_training_take_progress(job.training, &score));
  CHECK(score.loss == training.take_progress().totals.mean_loss());
  const Tensor output = model.predict(batch);
  CHECK((job.predict() == std::vector(output.data(), output.data() + output.size())));
}

TEST_CASE("pthread_cancel ends a thread inside C's fit, and leaves its objects usable") {
  Tagger job;
  const auto train = [](void* given) -> void* {
    const auto& own = *static_cast<Tagger*>(given);
    const trainer_fit_options options{.size = sizeof options, .epochs = 1'000'000'000};
    trainer_training_fit(own.training, &own.input, &own.target, &options);
    return nullptr;
  };
  pthread_t thread{};
  void* result = nullptr;
  REQUIRE(pthread_create(&thread, nullptr, train, &job) == 0);
  REQUIRE((pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0));
  CHECK(result == PTHREAD_CANCELED);
  const trainer_fit_options once{.size = sizeof once, .epochs = 1};
  must(trainer_training_fit(job.training, &job.input, &job.target, &once));
}

TEST_CASE("another thread cancels C's fit, and the next one runs") {
  const Tagger job;
  trainer_fit_options options{.size = sizeof options, .epochs = 1'000'000'000};
  std::jthread canceller([&] { trainer_training_cancel(job.training); });
  must(trainer_training_fit(job.training, &job.input, &job.target, &options));
  canceller.join();

  const std::vector<float> before = job.predict();
  options.epochs = 1;
  must(trainer_training_fit(job.training, &job.input, &job.target, &options));
  CHECK((job.predict() != before));
}

TEST_CASE("structs of earlier and later releases are understood") {
  struct {
    trainer_context_options known;
    int64_t added;
  } later{{.size = sizeof later, .device = "cpu"}, 0};
  trainer_context* context = nullptr;
  must(trainer_context_create(&later.known, &context));
  trainer_context_destroy(context);
  later.added = 1;
  CHECK_STATUS(trainer_context_create(&later.known, &context), TRAINER_INVALID_ARGUMENT, "later release");

  trainer_context_options earlier{
      .size = offsetof(trainer_context_options, engine), .device = "cpu", .engine = "unread"};
  must(trainer_context_create(&earlier, &context));
  CHECK(trainer_context_device(context) == std::string("cpu"));
  trainer_context_destroy(context);
  earlier.size = 0;
  CHECK_STATUS(trainer_context_create(&earlier, &context), TRAINER_INVALID_ARGUMENT, "sizeof");

  const Tagger job;
  trainer_score score{.size = offsetof(trainer_score, accuracy), .accuracy = -5};
  must(trainer_training_evaluate(job.training, &job.input, &job.target, &score));
  CHECK((score.loss > 0 && score.accuracy == -5));
}

TEST_CASE("each kind of failure has its status and message, and leaves the objects usable") {
  Tagger job;
  const std::vector<float> before = job.predict();
  const test::TemporaryFolder folder;
  const std::string nowhere = folder.path() / "no" / "such";
  trainer_model* model = nullptr;
  trainer_context* context = nullptr;
  trainer_training* training = nullptr;
  float too_few[3];

  CHECK_STATUS(trainer_model_create(nullptr, 0, &model), TRAINER_INVALID_ARGUMENT,
               "context must not be null");
  CHECK_STATUS(trainer_training_step(job.training, &job.input, nullptr), TRAINER_INVALID_ARGUMENT, "target");
  CHECK_STATUS(trainer_model_predict(job.model, &job.input, too_few, 3), TRAINER_INVALID_ARGUMENT,
               "[8, 48, 4]");
  CHECK_STATUS(trainer_model_add_mean_pool(job.model), TRAINER_INVALID_ARGUMENT, "add");
  CHECK_STATUS(trainer_model_set_frozen(job.model, 4, 1), TRAINER_INVALID_ARGUMENT, "no layer 4");
  CHECK_STATUS(trainer_model_export(job.model, "pickle", "x"), TRAINER_INVALID_ARGUMENT, "torch or onnx");
  CHECK_STATUS(trainer_model_load(job.context, nowhere.c_str(), &model), TRAINER_DATA_ERROR, nowhere);
  CHECK_STATUS(trainer_model_save(job.model, nowhere.c_str()), TRAINER_IO_ERROR, nowhere);
  const trainer_training_options hinge{.size = sizeof hinge, .loss = "hinge"};
  CHECK_STATUS(trainer_training_create(job.model, &hinge, &training), TRAINER_INVALID_ARGUMENT, "hinge");
  const trainer_context_options far{.size = sizeof far, .device = "cuda:99"};
  CHECK_STATUS(trainer_context_create(&far, &context), TRAINER_UNAVAILABLE, "");
  job.lengths[5] += 100;
  CHECK_STATUS(trainer_training_fit(job.training, &job.input, &job.target, nullptr), TRAINER_INVALID_ARGUMENT,
               "sequence 5 of input has length 105");
  job.lengths[5] -= 100;
  CHECK((model == nullptr && context == nullptr && training == nullptr));
  CHECK((job.predict() == before));

  std::string elsewhere = "unset";
  std::jthread([&] { elsewhere = trainer_last_error(); }).join();
  CHECK(elsewhere.empty());

  const trainer_context_options small{.size = sizeof small, .device = "cpu", .memory_limit = 1 << 22};
  must(trainer_context_create(&small, &context));
  must(trainer_model_create(context, 0, &model));
  must(trainer_model_add_linear(model, nullptr, 4096, 4096));
  CHECK_STATUS(trainer_model_save(model, nowhere.c_str()), TRAINER_OUT_OF_MEMORY, "limit");
  trainer_model_destroy(model);
  trainer_context_destroy(context);
}
