#include <algorithm>
#include <initializer_list>
#include <string_view>

#include <trainer/detail/messages.hpp>

#include "common/settings.hpp"

namespace trainer::internal {

using detail::Json;

namespace {

enum class Role { architecture, stored, run };

struct Range {
  double least;
  double most;
};
using Choices = std::initializer_list<std::string_view>;

/// Each setting with its option's name, its role and the values that it may have.
void for_each_setting(const auto& visit) {
  constexpr double large = 1e9;
  using enum Role;
  visit("model", &Settings::model, architecture, Choices{"lstm", "bilstm", "gru", "bigru"});
  visit("layers", &Settings::layers, architecture, Range{1, 64});
  visit("hidden", &Settings::hidden, architecture, Range{1, 8192});
  visit("embedding", &Settings::embedding, architecture, Range{1, 8192});
  visit("spelling", &Settings::spelling, architecture, Range{0, 1024});
  visit("projection", &Settings::projection, architecture, Range{0, 8191});
  visit("crf", &Settings::crf, architecture, Range{0, 1});
  visit("beam", &Settings::beam, stored, Range{1, 10000});
  visit("convolutions", &Settings::convolutions, architecture, Range{0, 16});
  visit("quantiles", &Settings::quantiles, architecture, Range{0.001, 0.999});
  visit("loss", &Settings::loss, stored, Choices{"mse", "mae", "huber"});
  visit("dropout", &Settings::dropout, stored, Range{0, 0.99});
  visit("dropout-mask", &Settings::dropout_mask, stored, Choices{"step", "sequence"});
  visit("weight-dropout", &Settings::weight_dropout, stored, Range{0, 0.99});
  visit("word-dropout", &Settings::word_dropout, stored, Range{0, 1000});
  visit("init", &Settings::init, stored, Choices{"uniform", "orthogonal"});
  visit("vectors", &Settings::vectors, run, Choices{});
  visit("class-weights", &Settings::class_weights, stored, Choices{});
  visit("epochs", &Settings::epochs, run, Range{1, large});
  visit("batch", &Settings::batch, stored, Range{1, 65536});
  visit("lr", &Settings::rate, run, Range{0, 1e38});
  visit("optimizer", &Settings::optimizer, run, Choices{"adam", "adamw", "sgd"});
  visit("weight-decay", &Settings::weight_decay, run, Range{0, 1000});
  visit("schedule", &Settings::schedule, run, Choices{"constant", "cosine", "plateau"});
  visit("warmup", &Settings::warmup, run, Range{0, large});
  visit("clip", &Settings::clip, run, Range{0, 1e38});
  visit("patience", &Settings::patience, run, Range{0, large});
}

template <class T>
bool is_unset(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return !value;
  } else if constexpr (std::is_arithmetic_v<T>) {
    return value == Settings::unset;
  } else {
    return value.empty();
  }
}

void check_value(const char* name, double value, Range range) {
  require_range(concat("--", name), value, range.least, range.most);
}

void check_value(const char* name, const std::string& value, Choices choices) {
  require(choices.size() == 0 || std::ranges::count(choices, value) > 0, "--", name, " must be one of ",
          choices, ", not \"", value, '"');
}

void check_value(const char* /*name*/, const std::vector<std::string>& /*values*/, Choices /*any*/) {}

void check_value(const char* name, const std::vector<double>& values, Range range) {
  for (const double value : values) check_value(name, value, range);
  require(values.size() <= 99, "--", name, " takes up to 99 values");
}

const auto& plain(const auto& value) { return value; }
const std::string& plain(const std::filesystem::path& path) { return path.native(); }

Json to_json(const Settings& settings, Role last) {
  Json json;
  for_each_setting([&](const char* name, auto member, Role role, auto /*allowed*/) {
    if (role <= last && !is_unset(settings.*member)) json.set(name, plain(settings.*member));
  });
  return json;
}

}  // namespace

void check(const Settings& settings) {
  for_each_setting([&](const char* name, auto member, Role /*role*/, auto allowed) {
    if (!is_unset(settings.*member)) check_value(name, plain(settings.*member), allowed);
  });
  require(settings.rate != 0, "--lr must be more than 0");
  require(!settings.crf || settings.class_weights.empty(),
          "--crf scores whole sentences, so it can't take --class-weights");
  require(settings.quantiles.empty() || settings.loss.empty(),
          "--quantiles have a loss of their own; leave out --loss");
  require(settings.projection <= 0 || !settings.model.ends_with("gru"),
          "--projection needs --model lstm or bilstm; a GRU has no projection");
  require(is_unset(settings.hidden) || settings.projection < settings.hidden,
          "--projection must be less than --hidden, which is ", settings.hidden);
}

void fill_unset(Settings& settings, const Settings& defaults) {
  for_each_setting([&](const char* /*name*/, auto member, Role /*role*/, auto /*allowed*/) {
    if (is_unset(settings.*member)) settings.*member = defaults.*member;
  });
}

Settings common_defaults() {
  return {.model = "bilstm",
          .layers = 1,
          .hidden = 128,
          .projection = 0,
          .dropout = 0,
          .dropout_mask = "step",
          .weight_dropout = 0,
          .init = "uniform",
          .epochs = 20,
          .batch = 32,
          .rate = 2e-3,
          .optimizer = "adam",
          .weight_decay = 0,
          .schedule = "constant",
          .warmup = 0,
          .clip = 5};
}

Settings architecture_of(const Settings& settings) {
  return stored_settings(to_json(settings, Role::architecture));
}

Json store(Settings settings) {
  if (settings.convolutions == 0) settings.convolutions = Settings::unset;  // as release 0.1 wrote it
  return to_json(settings, Role::stored);
}

Json describe(const Settings& settings) {
  return to_json(settings, Role::run).set("seed", concat(settings.seed));
}

Settings stored_settings(const Json& json) {
  Settings settings;
  for_each_setting([&](const char* name, auto member, Role /*role*/, auto /*allowed*/) {
    using Plain = std::remove_cvref_t<decltype(plain(settings.*member))>;
    if (const auto value = json.find(name)) settings.*member = value->as<Plain>();
  });
  check(settings);
  return settings;
}

Optimizer optimizer_of(const Settings& settings) {
  const double rate = settings.rate;
  const double decay = settings.weight_decay;
  if (settings.optimizer == "sgd") return Sgd{.rate = rate, .momentum = 0.9, .weight_decay = decay};
  if (settings.optimizer == "adamw") return AdamW{.rate = rate, .weight_decay = decay};
  return Adam{.rate = rate, .weight_decay = decay};
}

std::shared_ptr<Loss> regression_loss(const Settings& settings) {
  if (settings.loss == "mae") return std::make_shared<MeanAbsoluteError>();
  if (settings.loss == "huber") return std::make_shared<HuberLoss>();
  return std::make_shared<MeanSquaredError>();
}

Schedule schedule_of(const Settings& settings) {
  Schedule schedule{.warmup = settings.warmup};
  if (settings.schedule == "cosine") schedule.kind = Schedule::Kind::cosine;
  if (settings.schedule == "plateau") schedule.kind = Schedule::Kind::plateau;
  return schedule;
}

}  // namespace trainer::internal
