#include "contract/runner.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include <trainer/detail/concat.hpp>

namespace contract {

using namespace trainer;
using detail::concat;

namespace {

constexpr const char* sequence_fields[] = {"input", "d_output", "target", "resets"};
constexpr const char* state_fields[] = {"h_0", "c_0", "d_h_n", "d_c_n", "restart"};

/// "0.weight" is "weight" to the reference of a single layer.
std::string name_in(const Arrays& given, const std::string& parameter) {
  return given.contains(parameter) ? parameter : parameter.substr(parameter.find('.') + 1);
}

Tensor misaligned_copy(const Context& context, const Tensor& tensor) {
  if (!tensor) return {};
  const std::int64_t size = tensor.shape().elements();
  const Tensor copy = context.tensor({size + 1}, tensor.dtype()).slice(1, size).reshaped(tensor.shape());
  context.copy(tensor, copy);
  return copy;
}

/// Copies a part [steps, count, width] into its place in the whole.
void place(const Tensor& part, int first, int batch, Tensor& whole) {
  const Shape& shape = part.shape();
  if (!whole) whole = Tensor(shape.with(1, batch), part.dtype());
  const std::size_t run = part.bytes() / shape[0];
  for (std::int64_t t = 0; t < shape[0]; ++t) {
    std::memcpy(static_cast<char*>(whole.address()) + (t * batch + first) * (run / shape[1]),
                static_cast<const char*>(part.address()) + t * run, run);
  }
}

std::string worst_element(const Array& found, const Array& expected) {
  if (found.values.size() != expected.values.size()) return concat(" of ", found.values.size(), " elements");
  const auto distance = [&](std::size_t i) { return std::abs(found.values[i] - expected.values[i]); };
  std::size_t worst = 0;
  for (std::size_t i = 0; i < found.values.size() && !std::isnan(distance(worst)); ++i) {
    if (!(distance(i) <= distance(worst))) worst = i;
  }
  std::string index;
  for (std::size_t rest = worst, axis = expected.shape.size(); axis-- > 0; rest /= expected.shape[axis]) {
    index = concat(axis > 0 ? "," : "", rest % expected.shape[axis], index);
  }
  return concat(" ([", index, "] is ", found.values[worst], ", not ", expected.values[worst], ")");
}

}  // namespace

std::shared_future<Solution> later(std::function<Solution()> solve) {
  return std::async(std::launch::deferred, std::move(solve));
}

Body forward_and_backward(const Model& model) {
  return [&layers = model.layers()](Pass& pass) {
    const Sequences& input = pass.batch()["input"];
    Tensors results{{"output", layers.forward(pass, input).values}};
    if (pass.training()) {
      const bool has_gradient = input.values.dtype() == DType::float32;
      results["d_input"] = layers.backward(pass, pass.batch()["d_output"].values, has_gradient);
    }
    return results;
  };
}

Body evaluate(const Model& model, std::shared_ptr<Loss> loss) {
  return [&layers = model.layers(), loss = std::move(loss)](Pass& pass) {
    const LossResult result = loss->evaluate(pass, layers.forward(pass, pass.batch()["input"]));
    return Tensors{{"terms", result.terms},
                   {"d_input", pass.training() ? layers.backward(pass, result.gradient, true) : Tensor()}};
  };
}

Tensor to_tensor(const Array& array) {
  const std::vector<std::int64_t> extents(array.shape.begin(), array.shape.end());
  Tensor tensor(Shape(extents), array.ids ? DType::int32 : DType::float32);
  if (array.ids) {
    std::copy(array.values.begin(), array.values.end(), tensor.data<std::int32_t>());
  } else {
    std::copy(array.values.begin(), array.values.end(), tensor.data());
  }
  return tensor;
}

Array to_array(const Tensor& tensor) {
  Array array;
  for (int axis = 0; axis < tensor.shape().rank(); ++axis) array.shape.push_back(tensor.shape()[axis]);
  array.ids = tensor.dtype() == DType::int32;
  if (array.ids) {
    array.values.assign(tensor.data<std::int32_t>(), tensor.data<std::int32_t>() + tensor.size());
  } else {
    array.values.assign(tensor.data(), tensor.data() + tensor.size());
  }
  return array;
}

Batch to_batch(const Arrays& given) {
  Batch batch;
  const int steps = get(given, "input").shape[0];
  for (const std::string name : sequence_fields) {
    if (!given.contains(name)) continue;
    Array field = get(given, name);
    Tensor lengths;
    if (given.contains(name + "_lengths") || (given.contains("lengths") && field.shape[0] == steps)) {
      const std::vector<int> real = lengths_of(given, name);
      const double poison = field.ids ? 1 << 30 : std::numeric_limits<double>::quiet_NaN();
      for (int b = 0; b < field.shape[1]; ++b) {
        for (int t = real[b]; t < field.shape[0]; ++t) std::fill_n(field.at(t, b), field.width(), poison);
      }
      lengths = to_tensor(reference::id_list(real));
    }
    batch.set(name, {to_tensor(field), lengths});
  }
  for (const char* name : state_fields) {
    if (given.contains(name)) batch.set(name, {to_tensor(get(given, name))});
  }
  return batch;
}

void set_parameters(const Model& model, const Arrays& given) {
  for (const auto& [name, tensor] : model.parameters()) {
    model.context().copy(to_tensor(get(given, name_in(given, name))), tensor);
  }
}

Tensors download(const Context& context, const std::vector<NamedTensor>& tensors) {
  Tensors copies;
  for (const auto& [name, tensor] : tensors) copies[name] = context.download(tensor);
  return copies;
}

Tensors changes(Trainer& training, const Arrays& given) {
  const Totals totals = training.take_progress().totals;
  Tensors moved = download(training.model().context(), training.model().parameters());
  for (auto& [name, tensor] : moved) {
    const double* first = get(given, name).values.data();
    for (float& value : tensor.values()) value -= *first++;
  }
  moved["totals"] = to_tensor(Array({2}, {totals.loss, totals.count}));
  return moved;
}

Arrays disturbed(const Arrays& given) {
  Arrays other = given;
  for (auto& [name, array] : other) {
    if (name.ends_with("lengths")) {
      std::rotate(array.values.begin(), array.values.begin() + 1, array.values.end());
    } else if (std::count(std::begin(sequence_fields), std::end(sequence_fields), name) > 0) {
      for (int t = 0; t < array.shape[0]; ++t)
        std::rotate(array.at(t, 0), array.at(t, 1), array.at(t + 1, 0));
    } else if (!array.ids) {
      for (double& value : array.values) value *= -0.5;
    }
  }
  return other;
}

Array factors(const internal::DropoutMask& mask, int steps, int batch, int width) {
  Array array({steps, batch, width});
  for (int t = 0; t < steps; ++t) {
    for (int b = 0; b < batch; ++b) {
      for (int j = 0; j < width; ++j) array.at(t, b)[j] = mask.factor(mask.row_key(t, b), j);
    }
  }
  return array;
}

Runner::Runner(const Context& context, const Case& test_case)
    : case_(test_case),
      model_(context, {.seed = seed}),
      names_(std::make_shared<std::vector<std::string>>()),
      program_(model_, case_.mode, [names = names_, body = case_.build(model_)](Pass& pass) {
        std::vector<Tensor> results;
        names->clear();
        for (const auto& [name, tensor] : body(pass)) {
          if (!tensor) continue;
          names->push_back(name);
          results.push_back(tensor);
        }
        return results;
      }) {}

Tensors Runner::run(const Arrays& given) {
  const Context& context = model_.context();
  const bool training = case_.mode == Mode::train;
  set_parameters(model_, given);
  if (training) {
    for (const auto& [name, gradient] : model_.gradients()) context.copy(Tensor(gradient.shape()), gradient);
  }
  Batch batch = to_batch(given);
  if (case_.on_device) {
    for (const auto& [name, field] : std::vector(batch.fields())) {
      batch.set(name, {misaligned_copy(context, field.values), misaligned_copy(context, field.lengths)});
    }
  }

  Tensors found;
  for (int part = 0; part < case_.parts; ++part) {
    const int first = batch.size() * part / case_.parts;
    const int count = batch.size() * (part + 1) / case_.parts - first;
    const std::vector<Tensor> results = program_.run(batch, {.step = step, .first = first, .count = count});
    for (std::size_t i = 0; i < results.size(); ++i) {
      place(context.download(results[i]), first, batch.size(), found[(*names_)[i]]);
    }
  }
  if (training) {
    for (const auto& [name, gradient] : download(context, model_.gradients())) {
      found["d_" + name_in(given, name)] = gradient;
    }
  }
  return found;
}

std::string disagreements(const Tensors& found, const Arrays& expected, double tolerance, double& worst) {
  constexpr int max_listed = 8;
  std::string text;
  int count = 0;
  // Backwards, so that outputs and states come before the gradients that follow from them.
  for (auto entry = expected.end(); entry != expected.begin();) {
    const auto& [name, wanted] = *--entry;
    Array array = found.contains(name) ? to_array(found.at(name)) : Array();
    // A GPU may have padded to more steps, which must hold zeros.
    while (array.values.size() > wanted.values.size() && array.values.back() == 0) array.values.pop_back();
    const double error = relative_error(array, wanted);
    worst = std::max(worst, error);
    if (error <= tolerance || ++count > max_listed) continue;
    text += concat(" ", name, " ", error, count == 1 ? worst_element(array, wanted) : "");
  }
  return count > max_listed ? concat(text, " and ", count - max_listed, " more") : text;
}

std::string differences(const Tensors& first, const Tensors& second) {
  std::string text;
  for (const auto& [name, tensor] : first) {
    const Tensor& other = second.at(name);
    if (other.shape() != tensor.shape() ||
        std::memcmp(other.address(), tensor.address(), tensor.bytes()) != 0) {
      if (text.size() < 60) text += " " + name;
    }
  }
  return text;
}

}  // namespace contract
