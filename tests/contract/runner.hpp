#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <trainer/program.hpp>
#include <trainer/training.hpp>

#include "internal/random.hpp"
#include "reference/operations.hpp"

// Runs the library on the reference's named arrays, through the public layers.
namespace contract {

using reference::Array;
using reference::Arrays;
/// Results on the host, under the reference's names.
using Tensors = std::map<std::string, trainer::Tensor>;
using Body = std::function<Tensors(trainer::Pass&)>;

/// Every model's seed, and the step that every run claims to be.
inline constexpr std::uint64_t seed = 11;
inline constexpr std::int64_t step = 3;

struct Solution {
  Arrays given;
  Arrays expected;
};

struct Case {
  std::string name;
  std::function<Body(trainer::Model&)> build;  ///< Adds the layers, and says what to run.
  std::shared_future<Solution> solution;       ///< Computed on first use, once for all targets.
  reference::StackShape stack{.hidden = 1};    ///< What an engine must take to run it.
  trainer::Mode mode = trainer::Mode::train;
  int parts = 1;           ///< The batch runs in this many.
  bool on_device = false;  ///< The batch lies in the context's memory, aligned to 4 bytes only.
  bool replayed = true;
};

std::shared_future<Solution> later(std::function<Solution()> solve);

/// Forward through the whole model and, in training, backward from the field "d_output".
Body forward_and_backward(const trainer::Model& model);
/// The loss of the model's output and, in training, backward from that.
Body evaluate(const trainer::Model& model, std::shared_ptr<trainer::Loss> loss);

trainer::Tensor to_tensor(const Array& array);
Array to_array(const trainer::Tensor& tensor);
/// The fields among `given`, with NaN or wild ids in their padding.
trainer::Batch to_batch(const Arrays& given);
/// A model of one layer may be given its parameters without their prefix.
void set_parameters(const trainer::Model& model, const Arrays& given);
Tensors download(const trainer::Context& context, const std::vector<trainer::NamedTensor>& tensors);
/// What reference::train gives: how far training has moved the parameters from `given`, and the totals.
Tensors changes(trainer::Trainer& training, const Arrays& given);
/// The same shapes with other contents: each sequence moves up one place, and the parameters change.
Arrays disturbed(const Arrays& given);
/// The factors [steps, batch, width] of a mask.
Array factors(const trainer::internal::DropoutMask& mask, int steps, int batch, int width);

/// One case's model and program on one context.
class Runner {
 public:
  Runner(const trainer::Context& context, const Case& test_case);

  /// What the body gives, and the gradient of each parameter.
  Tensors run(const Arrays& given);
  const trainer::Model& model() const { return model_; }

 private:
  const Case& case_;
  trainer::Model model_;
  std::shared_ptr<std::vector<std::string>> names_;
  trainer::Program program_;
};

/// "name error" for each expected array that is further off than `tolerance`, with the place of the first
/// one's worst element; empty if all agree. Raises `worst` to the largest error.
std::string disagreements(const Tensors& found, const Arrays& expected, double tolerance, double& worst);
/// The names of the tensors whose bits differ.
std::string differences(const Tensors& first, const Tensors& second);

}  // namespace contract
