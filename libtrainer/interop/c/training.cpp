#include <atomic>
#include <optional>
#include <utility>
#include <vector>

#include <trainer/training.hpp>

#include "c/boundary.hpp"
#include "internal/layer_description.hpp"

using namespace trainer;
using namespace trainer::c;

struct trainer_training {  // NOLINT(readability-identifier-naming): C's name
  Trainer trainer;
  std::atomic<bool> cancel = false;
};

namespace {

/// Gathers batches from the caller's padded arrays, which are never copied as a whole on the host.
class CallersArrays final : public Examples {
 public:
  CallersArrays(const trainer_sequences* input, const trainer_sequences* target, std::string_view role)
      : all_(batch_of(input, target, role)) {
    for (const auto& [name, field] : all_.fields()) {
      require(field.values.location() == Location::host,
              "fit takes arrays on the host; call trainer_training_step for those on the device");
      for (int example = 0; example < field.batch(); ++example) {
        const int steps = length(field, example);
        require(steps >= 0 && steps <= field.steps(), "sequence ", example, " of ", role, name,
                " has length ", steps, ", which is not from 0 to its ", field.steps(), " steps");
      }
      tables_.emplace_back(
          field.values.reshaped({std::int64_t{field.steps()} * field.batch(), field.features()}));
    }
  }

  std::size_t size() const override { return all_.size(); }
  int steps(std::size_t example) const override { return length(all_["input"], example); }

  Batch gather(std::span<const std::size_t> examples, Random* /*noise*/) override {
    // A field with the input's steps may have a value for each, so the two are cut alike.
    const int steps = all_["input"].steps();
    int longest = 1;
    for (const auto& [name, field] : all_.fields()) {
      if (field.steps() != steps || (!field.lengths && name != "input")) continue;
      for (const std::size_t example : examples) longest = std::max(longest, length(field, example));
    }
    Batch batch;
    for (const auto& [name, field] : all_.fields())
      batch.set(name, cut(batch.fields().size(), examples, field.steps() == steps ? longest : field.steps()));
    return batch;
  }

 private:
  static int length(const Sequences& field, std::size_t example) {
    return field.lengths ? field.lengths.data<std::int32_t>()[example] : field.steps();
  }

  Sequences cut(std::size_t index, std::span<const std::size_t> examples, int steps) const {
    const Sequences& field = all_.fields()[index].second;
    const Tensor lengths = field.lengths ? Tensor({std::ssize(examples)}, DType::int32) : Tensor();
    Gather gather{.sources = {{tables_[index]}}, .steps = steps, .row_stride = field.batch()};
    for (const std::size_t example : examples) {
      if (lengths) lengths.data<std::int32_t>()[gather.spans.size()] = length(field, example);
      gather.spans.push_back({static_cast<std::int64_t>(example), length(field, example)});
    }
    const Shape shape = field.values.shape().with(0, steps).with(1, std::ssize(examples));
    return {defer(std::move(gather)).reshaped(shape), lengths};
  }

  Batch all_;
  std::vector<RowTable> tables_;  // of its fields, with a row for each step of each example
};

Optimizer optimizer_of(const trainer_training_options& given) {
  const auto with_given = [&](auto options) {
    if (given.rate != 0) options.rate = given.rate;
    options.weight_decay = given.weight_decay;
    return Optimizer(options);
  };
  const std::string_view name = text_or(given.optimizer, "adam");
  if (name == "sgd") return with_given(Sgd{.momentum = given.momentum});
  require(name == "adam" || name == "adamw", "optimizer must be adam, adamw or sgd, not \"", name, '"');
  require(given.momentum == 0, "momentum is for the optimizer sgd; leave it 0 for Adam");
  return name == "adam" ? with_given(Adam()) : with_given(AdamW());
}

trainer_score score_of(const Metrics& metrics) {
  const double* accuracy = metrics.find("accuracy");
  return {sizeof(trainer_score), metrics["loss"], accuracy != nullptr ? *accuracy : 0};
}

/// The caller's struct is checked first, since taking the totals may clear them.
void write_score(trainer_score* score, const auto& take_totals) {
  check_size(required(score, "score")->size, "score");
  const Totals totals = take_totals();
  write(score, {.loss = totals.mean_loss(), .accuracy = totals.accuracy()});
}

}  // namespace

trainer_status trainer_training_create(trainer_model* model, const trainer_training_options* options,
                                       trainer_training** training) {
  return create(training, "training", [&] {
    const trainer_training_options given = read(options, "options");
    const auto loss = described([&] {
      return internal::make_loss(text_or(given.loss, "cross_entropy"), required(model, "model")->model);
    });
    return Trainer(required(model, "model")->model, loss, optimizer_of(given), {.clip = given.clip});
  });
}

void trainer_training_destroy(trainer_training* training) { delete training; }

trainer_status trainer_training_fit(trainer_training* training, const trainer_sequences* input,
                                    const trainer_sequences* target, const trainer_fit_options* options) {
  const trainer_status status = guarded([&] {
    const trainer_fit_options given = read(options, "options");
    FitOptions fit{.cancel = &required(training, "training")->cancel};
    if (given.epochs != 0) fit.epochs = given.epochs;
    if (given.batch_size != 0) fit.batch_size = given.batch_size;
    CallersArrays data(input, target, "");
    std::optional<CallersArrays> validation;
    if (given.validation_input != nullptr || given.validation_target != nullptr)
      fit.validation = &validation.emplace(given.validation_input, given.validation_target, "validation_");
    if (given.on_epoch != nullptr) {
      fit.on_epoch = [&](const FitStatus& now) {
        const trainer_score train = score_of(now.train), valid = score_of(now.valid);
        if (given.on_epoch(given.user, now.epoch, &train, validation ? &valid : nullptr) != 0)
          training->cancel = true;
      };
    }
    training->trainer.fit(data, fit);
  });
  if (training != nullptr) training->cancel = false;
  return status;
}

void trainer_training_cancel(trainer_training* training) {
  if (training != nullptr) training->cancel = true;
}

trainer_status trainer_training_step(trainer_training* training, const trainer_sequences* input,
                                     const trainer_sequences* target) {
  return guarded([&] { required(training, "training")->trainer.step(batch_of(input, target)); });
}

trainer_status trainer_training_take_progress(trainer_training* training, trainer_score* score) {
  return guarded([&] {
    write_score(score, [&] { return required(training, "training")->trainer.take_progress().totals; });
  });
}

trainer_status trainer_training_evaluate(trainer_training* training, const trainer_sequences* input,
                                         const trainer_sequences* target, trainer_score* score) {
  return guarded([&] {
    const Batch batch = batch_of(input, target);
    write_score(score, [&] { return required(training, "training")->trainer.evaluate(batch).totals; });
  });
}

trainer_status trainer_training_set_rate(trainer_training* training, double rate) {
  return guarded([&] { required(training, "training")->trainer.set_rate(rate); });
}
