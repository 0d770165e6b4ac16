#include "common/state_dict.hpp"

#include <algorithm>
#include <system_error>

#include <trainer/detail/messages.hpp>
#include <trainer/model_file.hpp>

namespace trainer::internal {

namespace {

constexpr std::string_view first_weight = "weight_ih_l0";
constexpr std::string_view our_module = "recurrent.";

}  // namespace

bool StateDict::is_meant(const TrainJob& job) {
  std::error_code absent;
  const bool is_meant = !job.from.empty() && !std::filesystem::is_directory(job.from, absent) &&
                        !load_metadata(job.from).contains("task.state");
  require(is_meant || job.from_prefix.empty(),
          job.from.empty()
              ? "--from-prefix needs --from, with a state_dict"
              : "--from-prefix is for a state_dict, and --from names a ready task's model; leave it out");
  return is_meant;
}

StateDict::StateDict(std::filesystem::path file, std::string prefix)
    : file_(std::move(file)), prefix_(std::move(prefix)) {
  if (!prefix_.empty() && !prefix_.ends_with('.')) prefix_ += '.';
  const auto tells_sizes = [](std::string_view key) {
    return key.find("weight_ih_l") != key.npos || key.find("weight_hh_l") != key.npos ||
           key.ends_with("embedding.weight") || key.find("convolution") != key.npos;
  };
  std::vector<std::string> all, within;
  for (const auto& [key, tensor] : load_tensors(file_, tells_sizes)) {
    shapes_.emplace_back(key, tensor.shape());
    if (!key.ends_with(first_weight)) continue;
    const std::string module = key.substr(0, key.size() - first_weight.size());
    all.push_back(concat('"', module, '"'));
    if (module.starts_with(prefix_)) within.push_back(module);
  }
  require<DataError>(!all.empty(), file_,
                     " holds neither a ready task nor the weights of a torch.nn.LSTM or GRU");
  recurrent_ = within.size() == 1 ? within[0] : concat(prefix_, our_module);
  require<DataError>(std::ranges::count(within, recurrent_) > 0, file_, " has recurrent modules under ", all,
                     "; choose one with --from-prefix");
}

Shape StateDict::shape(const std::string& key) const {
  const auto found = std::ranges::find(shapes_, key, &std::pair<std::string, Shape>::first);
  return found != shapes_.end() ? found->second : Shape();
}

Settings StateDict::architecture(const TaskType& task) const {
  const Shape input = shape(concat(recurrent_, first_weight)), state = shape(recurrent_ + "weight_hh_l0");
  const bool gru = state[0] == 3 * state[1];
  require<DataError>(
      input.rank() == 2 && state.rank() == 2 && (gru || (state[0] % 4 == 0 && state[0] >= 4 * state[1])),
      file_, ": the weights under \"", recurrent_, "\" don't have the shapes of an LSTM or a GRU");
  const bool both_ways = shape(concat(recurrent_, first_weight, "_reverse")).rank() > 0;
  Settings settings{.model = concat(both_ways ? "bi" : "", gru ? "gru" : "lstm"), .layers = 1};
  while (shape(concat(recurrent_, "weight_ih_l", settings.layers)).rank() > 0) ++settings.layers;
  settings.hidden = static_cast<int>(state[0] / (gru ? 3 : 4));
  settings.projection = state[1] < settings.hidden ? static_cast<int>(state[1]) : 0;
  if (task.classifies || task.regresses) {
    settings.convolutions = 0;
    while (shape(concat(prefix_, "convolution", settings.convolutions, ".weight")).rank() > 0)
      ++settings.convolutions;
  }
  if (task.tags_words) {
    const Shape letters = shape(prefix_ + "inputs.letters.spelling.lstm.weight_hh_l0");
    settings.spelling = letters.rank() > 0 ? static_cast<int>(letters[1]) : 0;
  }
  if (task.always_embeds || shape(prefix_ + "embedding.weight").rank() > 0)
    settings.embedding = static_cast<int>(input[1]) - 2 * std::max(settings.spelling, 0);
  return settings;
}

void StateDict::start(const Model& model) const {
  const auto key_of = [&](const std::string& name) {
    return name.starts_with(our_module) ? recurrent_ + name.substr(our_module.size()) : prefix_ + name;
  };
  const std::vector<NamedTensor> parameters = model.parameters();
  const std::vector<NamedTensor> stored = load_tensors(file_, [&](std::string_view key) {
    return std::ranges::any_of(parameters, [&](const NamedTensor& p) { return key_of(p.name) == key; });
  });
  // A module made with bias=False computes what one with biases of zero does.
  const bool has_biases =
      std::ranges::any_of(stored, [&](const NamedTensor& t) { return t.name == recurrent_ + "bias_ih_l0"; });
  std::vector<std::string> fresh;
  for (const auto& [name, tensor] : parameters) {
    const auto found = std::ranges::find(stored, key_of(name), &NamedTensor::name);
    if (found != stored.end() && found->tensor.shape() == tensor.shape()) {
      model.context().copy(found->tensor, tensor);
    } else if (name.starts_with(our_module) && tensor.shape().rank() == 1 && !has_biases) {
      model.context().copy(Tensor(tensor.shape()), tensor);
    } else {
      require(!name.starts_with(our_module), file_, " has no ", key_of(name), " of shape ", tensor.shape(),
              "; the data must give as many features as the module took, and no option may change its size "
              "or kind");
      fresh.push_back(name);
    }
  }
  if (!fresh.empty()) {
    model.context().log(LogLevel::warning,
                        concat(file_, " has nothing of the name and shape of ", fresh, ", which start anew"));
  }
}

}  // namespace trainer::internal
