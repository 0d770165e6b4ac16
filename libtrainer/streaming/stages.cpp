#include "stages.hpp"

#include <typeinfo>

#include <trainer/detail/concat.hpp>
#include <trainer/layers.hpp>
#include <trainer/recurrent.hpp>

namespace trainer::internal {
namespace {

using cpu::Matrix;
using cpu::Panels;

struct NamedLayer {
  std::string path;
  const Layer* layer;
};

void flatten(const Layer& sequence, const std::string& prefix, std::vector<NamedLayer>& layers) {
  for (std::size_t i = 0; i < sequence.children().size(); ++i) {
    const Layer& child = *sequence.children()[i];
    const std::string path = prefix + (child.name().empty() ? std::to_string(i) : child.name());
    // A class derived from Sequential may have another forward().
    if (typeid(child) == typeid(Sequential)) {
      flatten(child, path + ".", layers);
    } else if (typeid(child) != typeid(Dropout)) {
      layers.push_back({path, &child});
    }
  }
}

[[noreturn]] void refuse(const std::string& path, std::string_view reason) {
  throw InvalidArgument(detail::concat("layer ", path, " can't run a step at a time: ", reason));
}

}  // namespace

Stages::Stages(const Model& model) : vector_(cpu::best_vector_kernels()) { read(model); }

std::vector<std::vector<Tensor>> Stages::read(const Model& model) {
  static_cast<void>(model.precision());  // builds it, which makes the parameters
  std::vector<NamedLayer> layers;
  flatten(model.layers(), "", layers);
  std::vector<std::vector<Tensor>> parameters;
  bool ended = false;
  for (const NamedLayer& named : layers) {
    const Layer* layer = named.layer;
    auto parameter = layer->parameters().begin();
    const auto take = [&](const Stage& stage, int count) {
      if (!stages_.empty() && stage.input != last().output) {
        throw InvalidArgument(detail::concat("layer ", named.path, " takes ", stage.input,
                                             " features, but gets ", last().output));
      }
      add(stage);
      for (parameters.emplace_back(); count > 0; --count) parameters.back().push_back((parameter++)->value);
    };
    if (const auto* embedding = dynamic_cast<const Embedding*>(layer)) {
      if (!stages_.empty()) refuse(named.path, "an Embedding must come first");
      take({Stage::Kind::embedding, embedding->options().symbols, embedding->options().width}, 1);
    } else if (const auto* linear = dynamic_cast<const Linear*>(layer)) {
      take({Stage::Kind::linear, linear->options().input, linear->options().output}, 2);
    } else if (const auto* recurrent = dynamic_cast<const Recurrent*>(layer)) {
      const RecurrentOptions& options = recurrent->options();
      if (options.bidirectional)
        refuse(named.path, "its reverse direction starts in the future; use Model::predict");
      if (ended) refuse(named.path, "it follows a FinalState, so it sees only one step; use Model::predict");
      const Cell cell = typeid(*layer) == typeid(Gru) ? Cell::gru : Cell::lstm;
      for (int level = 0; level < options.layers; ++level) {
        take({Stage::Kind::recurrent, level == 0 ? options.input : recurrent->output(), recurrent->output(),
              cell, options.hidden},
             options.projection > 0 ? 5 : 4);
      }
    } else if (typeid(*layer) == typeid(FinalState)) {
      ended = true;
    } else {
      refuse(named.path,
             "only Embedding, Linear, Dropout, Lstm, Gru, FinalState and Sequential can; use Model::predict");
    }
  }
  if (stages_.empty()) throw InvalidArgument("the model has no layer with weights to run a step at a time");
  return parameters;
}

cpu::CellLayout Stages::layout_of(const Stage& stage) const {
  return {{stage.cell, stage.input, stage.hidden, stage.output == stage.hidden ? 0 : stage.output},
          0,
          vector_.panel_width};
}

void Stages::add(Stage stage) {
  stage.weights = weight_count_;
  stage.values = value_count_;
  const std::int64_t input = stage.input;
  const std::int64_t weights = stage.kind == Stage::Kind::embedding ? input * stage.output
                               : stage.kind == Stage::Kind::linear  ? (input + 1) * padded(stage.output)
                                                                    : cpu::PackedCell::size(layout_of(stage));
  weight_count_ += cpu::round_up(weights, 16);
  value_count_ += padded(stage.output) + padded(stage.hidden);
  // A cell's four slots, its earlier c, and its output.
  scratch_count_ = std::max<std::int64_t>(scratch_count_, 6 * padded(stage.hidden));
  stages_.push_back(stage);
}

void Stages::pack(const Model& model, float* weights) const {
  Stages given(vector_);
  std::vector<std::vector<Tensor>> parameters = given.read(model);
  if (given.stages_ != stages_) {
    throw InvalidArgument(
        "the model's layers differ from those that the streaming model was made from; make a new one");
  }
  for (std::size_t index = 0; index < stages_.size(); ++index) {
    const Stage& stage = stages_[index];
    std::array<const float*, 5> from{};
    for (std::size_t i = 0; i < parameters[index].size(); ++i) {
      Tensor& tensor = parameters[index][i];
      if (tensor.location() != Location::host) tensor = model.context().download(tensor);
      from[i] = tensor.data();
    }
    float* to = weights + stage.weights;
    if (stage.kind == Stage::Kind::embedding) {
      std::copy_n(from[0], parameters[index][0].size(), to);
    } else if (stage.kind == Stage::Kind::linear) {
      std::copy_n(from[1], stage.output, to);
      vector_.pack_transposed_panels({from[0], stage.input}, stage.output,
                                     {to + padded(stage.output), stage.input});
    } else {
      const cpu::PackedCell cell(vector_, layout_of(stage), to);
      for (int part = 0; part < cell.parts(); ++part)
        cell.pack({from[0], from[1], from[2], from[3], from[4]}, part);
    }
  }
}

void Stages::step(float* weights, Matrix<float> values, int streams, const std::int32_t* ids, const float* x,
                  float* y) const {
  Matrix<const float> input{x, first().input};
  for (const Stage& stage : stages_) {
    float* own = weights + stage.weights;
    const Matrix<float> output = values.from(0, stage.values);
    const int width = padded(stage.output);
    if (stage.kind == Stage::Kind::embedding) {
      vector_.copy_rows({{own, stage.output}, ids}, streams, stage.output, {output});
    } else if (stage.kind == Stage::Kind::linear) {
      vector_.multiply(
          {streams, width, stage.input, input, Panels{own + width, stage.input}, output, {own, 0}});
    } else {
      const cpu::CellLayout layout = layout_of(stage);
      const cpu::PackedCell cell(vector_, layout, own);
      const int units = layout.padded_hidden;
      const Matrix<float> gates = values.from(0, value_count_);
      const Matrix<float> result = gates.from(0, 5 * units);
      // The new h goes elsewhere first, because later units still read the old one.
      if (!layout.has_cell_state) vector_.copy_rows({output}, streams, units, {result});
      cell.step(input, output,
                {streams, units, units, gates, result, output.from(0, width), gates.from(0, 4 * units)},
                {0, units});
      if (layout.projects) {
        cell.project(streams, result, output, {0, width});
      } else {
        vector_.copy_rows({result}, streams, units, {output});
      }
    }
    input = output;
  }
  vector_.copy_rows({input}, streams, last().output, {{y, last().output}});
}

}  // namespace trainer::internal
