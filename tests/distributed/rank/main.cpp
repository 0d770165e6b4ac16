// One rank of a test job: rank_program SCENARIO [DEVICE]. Each rank also trains alone, and ends
// with status 1 unless the group's result matches that.
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <future>
#include <iostream>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <trainer/dataset.hpp>
#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>
#include <trainer/training.hpp>

#include "internal/trainer_state.hpp"
#include "nccl.hpp"

using namespace trainer;

namespace {

constexpr int features = 6;
constexpr int classes = 5;

struct Job {
  std::string device;
  Group group;

  Context context(bool alone) const {
    const auto log = [](LogLevel, std::string_view line) { std::cout << line << '\n'; };
    return Context({.device = device,
                    .precision = Precision::fp32,
                    .threads = 1,
                    .log = !alone && group.rank() == 0 ? log : LogSink(),
                    .group = alone ? std::nullopt : std::optional(group)});
  }
};

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("expected " + what);
}

void expect_refusal(const std::function<void()>& work, const std::string& part) {
  try {
    work();
  } catch (const InvalidArgument& refusal) {
    return expect(std::string(refusal.what()).find(part) != std::string::npos,
                  part + " in " + refusal.what());
  }
  expect(false, "a refusal that names " + part);
}

/// Wide enough for its gradients to go in several segments.
Model make_model(const Context& context, bool carries = false, int hidden = 80) {
  Model model(context, {.seed = 5});
  const int width = model
                        .add<Lstm>({.input = features,
                                    .hidden = hidden,
                                    .layers = 2,
                                    .bidirectional = !carries,
                                    .dropout = 0.3F,
                                    .carried_sequences = carries ? 12 : 0})
                        .output();
  model.add<Gru>({.input = width, .hidden = 16, .weight_dropout = 0.2F});
  model.add<Linear>({16, classes});
  return model;
}

Batch draw_batch(int number, int size, int steps = 9, int width = features) {
  Random random(number);
  const Tensor x({steps, size, width});
  const Tensor labels({steps, size}, DType::int32);
  const Tensor lengths({size}, DType::int32);
  for (float& value : x.values()) value = static_cast<float>(random.normal());
  for (int& label : labels.values<int>()) label = static_cast<int>(random.below(classes));
  for (int& length : lengths.values<int>()) length = static_cast<int>(random.below(steps + 1));
  lengths.values<int>()[0] = steps;
  return {{x, lengths}, {labels, lengths}};
}

std::vector<float> weights_of(const Model& model) {
  std::vector<float> all;
  for (const auto& [name, tensor] : model.parameters()) {
    const Tensor copy = model.context().download(tensor);
    all.insert(all.end(), copy.values().begin(), copy.values().end());
  }
  return all;
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += std::pow(double{a[i]} - b[i], 2);
  return std::sqrt(sum);
}

/// Relative to how far training moved the weights, which is stricter than to their size.
void expect_match(const Job& job, const std::string& what, const Model& untrained, const Model& alone,
                  const Model& together) {
  const std::vector<float> own = weights_of(together);
  const double error = distance(own, weights_of(alone)) / distance(weights_of(untrained), weights_of(alone));
  if (job.group.rank() == 0) std::cout << what << ": relative error " << error << '\n';
  expect(error <= 1e-5, what + " to match a single process");
  std::vector<float> leading = own;
  job.group.communicator().broadcast(leading.data(), sizeof(float) * leading.size());
  expect(leading == own, what + " to give all ranks the same weights");
}

/// Twenty steps on ragged batches, of which some leave a rank with nothing. `meddle` sees each step first.
void compare_steps(const Job& job, const std::string& what, bool carries,
                   const std::function<void(int, Trainer&, Batch&)>& meddle = {},
                   const std::shared_ptr<Loss>& loss = std::make_shared<CrossEntropy>()) {
  const auto train = [&](const Context& context) {
    Trainer trainer(make_model(context, carries), loss, Sgd{.rate = 0.5, .momentum = 0.5}, {.clip = 0.2});
    for (int step = 0; step < 20; ++step) {
      Batch batch = draw_batch(step, std::vector{7, 1, 12, 2}[step % 4]);
      if (meddle) meddle(step, trainer, batch);
      trainer.step(batch);
    }
    return std::pair(trainer.model(), trainer.take_progress());
  };
  const auto [alone, expected] = train(job.context(true));
  const auto [together, found] = train(job.context(false));
  expect_match(job, what, make_model(job.context(true), carries), alone, together);
  expect(found.totals.count == expected.totals.count && found.skipped == expected.skipped &&
             std::abs(found.totals.loss / expected.totals.loss - 1) < 1e-5,
         what + " to give a single process's totals");
}

void match(const Job& job) {
  compare_steps(job, "SGD with dropout", false);
  compare_steps(job, "carried state", true);
  compare_steps(job, "shares in parts", false, [&](int, Trainer& trainer, Batch&) {
    if (trainer.model().context().options().group) trainer.state().largest_part = 2 + job.group.rank();
  });
  const auto heads = std::make_shared<Heads>();
  heads->add(CrossEntropy()).add(HuberLoss(), {.target = "values", .weight = 0.5F});
  const auto add_values = [](int step, Trainer& /*trainer*/, Batch& batch) {
    batch.set("values", draw_batch(100 + step, batch.size(), 9, classes)["input"]);  // with other lengths
  };
  compare_steps(job, "two heads", true, add_values, heads);
  compare_steps(job, "freezing, a skipped step and a refused one", false,
                [](int step, Trainer& trainer, Batch& batch) {
                  trainer.model().layers().children()[1]->set_frozen(step >= 6 && step < 12);
                  if (step == 2) batch["input"].values.values()[0] = std::numeric_limits<float>::quiet_NaN();
                  if (step != 5) return;
                  const Batch wrong = draw_batch(0, 1);
                  wrong["target"].values.values<int>()[0] = classes;
                  expect_refusal([&] { trainer.step(wrong); }, "label 5");
                });
}

void differing_ranks(const Job& job) {
  Trainer trainer(make_model(job.context(false), false, 8 + job.group.rank()), CrossEntropy(), Sgd{});
  expect_refusal([&] { trainer.step(draw_batch(0, 4)); }, "differ in their layers");
  std::vector<float> weights(classes, 1);
  weights[0] += static_cast<float>(job.group.rank());
  Trainer weighted(make_model(job.context(false), false, 8), CrossEntropy({weights}), Sgd{});
  expect_refusal([&] { weighted.step(draw_batch(0, 4)); }, "class weights");
}

/// The host program owns MPI, without threads, and gives its last rank a group of its own.
void own_communicator(const std::string& device) {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &part);
  {
    const Job job{device, Group({.communicator = static_cast<const void*>(&part)})};
    expect(job.group.size() == (rank < 2 ? 2 : 1), "the size of the caller's communicator");
    compare_steps(job, "the caller's communicator", false);
    expect_refusal([&] { std::async(std::launch::async, [&] { job.group.any(true); }).get(); },
                   "started for one thread");
  }
  MPI_Comm_free(&part);
  MPI_Finalize();
}

/// NCCL's start as each rank sees it, with no GPU of the library's. On "lacking", rank 1 has no NCCL.
void start_nccl(const Job& job) {
  using internal::cuda::Nccl;
  const Nccl::Start start = Nccl::start(job.group.communicator(), [&] {
    const bool lacks_it = job.device == "lacking" && job.group.rank() == 1;
    // It is never destroyed, since a thread may be left behind.
    static const auto* const library =
        new internal::SharedLibrary(lacks_it ? "libabsent.so" : "libnccl.so.2");
    return Nccl::Rank{library, [](const std::function<void()>& work) { work(); }};
  });
  expect(job.group.any(start.nccl != nullptr) != job.group.any(start.nccl == nullptr), "the ranks to agree");
  std::cout << "rank " + std::to_string(job.group.rank()) + ": " + (start.nccl ? "started" : start.obstacle) +
                   "\n";
}

/// Whole steps of the benchmark shape `tagger`, with its batch of 32 shared among the ranks.
void speed(const Job& job) {
  constexpr int steps = 40;
  Model model(job.context(false));
  model.add<Lstm>({.input = 128, .hidden = 256, .layers = 2, .bidirectional = true});
  model.add<Linear>({512, classes});
  Trainer trainer(model, CrossEntropy(), Adam{});
  const Batch ragged = draw_batch(0, 32, steps, 128);
  const Batch batch({ragged["input"].values}, {ragged["target"].values});
  std::vector<double> times;
  for (int n = 0; n < 21; ++n) {
    const auto start = std::chrono::steady_clock::now();
    trainer.step(batch);
    model.context().synchronize();
    times.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  if (job.group.rank() == 0) std::cout << "median step: " << times[times.size() / 2] << " ms\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(const Job&)> scenarios{
      {"match", match}, {"differing-ranks", differing_ranks}, {"start-nccl", start_nccl}, {"speed", speed}};
  const std::string name = argc > 1 ? argv[1] : "";
  const std::string device = argc > 2 ? argv[2] : "cpu";
  if (name == "own-communicator") {
    own_communicator(device);
  } else if (name == "passing-thread") {
    // The thread that made the group has ended by the time that the group does.
    expect(std::async(std::launch::async, [] { return Group(); }).get().any(true), "a sum");
    int finalised = 0;
    MPI_Finalized(&finalised);
    expect(finalised != 0, "MPI to be finalised");
  } else {
    expect(scenarios.contains(name), "the name of a scenario");
    scenarios.at(name)({device, Group()});
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "failed: " << error.what() << '\n';
  return 1;
}
