// The losses that are made of others.
#include <cmath>
#include <utility>

#include "internal/loss_support.hpp"
#include "internal/scope_exit.hpp"

namespace trainer {
namespace {

void require_part(const Loss* loss, const char* whole) {
  require(loss != nullptr, whole, " needs a loss");
  require(dynamic_cast<const Heads*>(loss) == nullptr, whole,
          " can't hold a Heads, which must be the outermost loss");
}

std::string identity_of(const Loss& loss) {
  return concat(typeid(loss).name(), '(', loss.options_as_text(), ')');
}

/// A head's loss, while the pass's "target" is the head's and its gradient has that scale.
LossResult evaluate_head(Pass& pass, Loss& loss, const HeadOptions& head, const Sequences& output,
                         const float* scale) {
  PassState& state = pass.state();
  Batch other = state.batch;
  if (head.target != "target") other.set("target", state.batch[head.target]);
  std::string field = head.target;
  bool counting = scale == nullptr;
  if (counting) scale = state.loss_scale;
  // Swapping leaves the fields where they are, so the caller's references to them stay valid.
  const auto swap = [&] {
    std::swap(state.batch, other), std::swap(state.target_field, field);
    std::swap(state.counting, counting), std::swap(state.loss_scale, scale);
  };
  swap();
  const ScopeExit swap_back(swap);
  try {
    return loss.evaluate(pass, output);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(concat("the head with the target \"", head.target, "\": ", error.what()));
  }
}

}  // namespace

Weighted::Weighted(std::shared_ptr<Loss> loss, std::string field)
    : loss_(std::move(loss)), field_(std::move(field)) {
  require_part(loss_.get(), "Weighted");
}

LossResult Weighted::evaluate(Pass& pass, const Sequences& output) {
  PassState& state = pass.state();
  state.loss_has_parameters = false;
  LossResult result = loss_->evaluate(pass, output);
  require(!state.loss_has_parameters, "Weighted can't weigh the gradients of a Crf's own parameters");
  const Sequences& weights = pass.batch()[field_];
  const Shape shape = result.terms.shape(), per_step = shape.with(2, 1), per_sequence = per_step.with(0, 1);
  const Shape& given = weights.values.shape();
  require(weights.values.dtype() == DType::float32 && (given == per_step || given == per_sequence),
          "the weights \"", field_, "\" must be float ", per_sequence,
          shape[0] > 1 ? concat(" or ", per_step) : "", ", not ", given);
  const Extents terms(shape, shape[0] > 1 ? output.lengths : Tensor());
  result.terms = map(pass, terms, {WeightedTerm{view_of(result.terms), read_of(weights)}}).values;
  if (result.gradient)
    result.gradient = map(pass, output, {Scaled{view_of(result.gradient), read_of(weights)}}).values;
  return result;
}

std::string Weighted::options_as_text() const { return identity_of(*loss_) + field_; }

Heads& Heads::add(std::shared_ptr<Loss> loss, HeadOptions options) {
  require_part(loss.get(), "a head");
  require(std::isfinite(options.weight) && options.weight >= 0,
          "a head's weight must be finite and not negative, not ", options.weight);
  heads_.emplace_back(std::move(loss), std::move(options));
  return *this;
}

// The update divides all gradients by one count, here the number of sequences. So each head's gradient is
// scaled by that number over the head's own count, which must be known first.
LossResult Heads::evaluate(Pass& pass, const Sequences& output) {
  require(!heads_.empty(), "Heads needs at least one head");
  PassState& state = pass.state();
  const auto slots = static_cast<std::int64_t>(heads_.size() + 1);
  const Tensor memory = pass.tensor({slots, sizeof(LossTotals) / 4}, DType::int32);
  state.zero(memory);
  LossTotals* own =
      state.gathers_head_totals ? state.head_totals : static_cast<LossTotals*>(memory.address());

  const Sequences terms{pass.tensor({1, output.batch(), 3})};
  Sequences gradient;
  for (int slot = 1; slot < slots; ++slot) {
    const auto& [loss, head] = heads_[slot - 1];
    const PassState::Found found = head.output.empty() ? PassState::Found{output} : state.find(head.output);
    require(head.output.empty() || found.link >= 0, "a head reads \"", head.output,
            "\", which is a field of the batch and no Output");
    const Sequences counted{evaluate_head(pass, *loss, head, found.value, nullptr).terms};
    state.run(op::AddTerms{static_cast<const LossTerm*>(counted.values.address()), rows_of(counted).count(),
                           own + slot});
    const HeadFactors of_head{own, state.head_totals, slot, output.batch(), head.weight, state.loss_scale};
    const Tensor factors = map(pass, {Shape{1, 1, 2}, {}}, {of_head}).values;
    const Tensor sums = sum_steps(pass, rows_of(counted), 3, {read_of(counted)});
    state.run(op::Map{rows_of(terms),
                      3,
                      {AddHead{view_of(terms.values), view_of(sums), factors.data(), head.weight, slot == 1}},
                      view_of(terms.values)});
    if (!pass.training()) continue;
    if (state.head_totals != nullptr)
      state.run(op::AddTerms{static_cast<const LossTerm*>(sums.address()), output.batch(),
                             state.head_totals + slots + slot});
    const Tensor part = evaluate_head(pass, *loss, head, found.value, factors.data() + 1).gradient;
    if (found.link >= 0) {
      state.add_gradient(found.link, part);
    } else {
      gradient = internal::add(pass, gradient, {part, output.lengths});
    }
  }
  return {terms.values, gradient.values};
}

std::string Heads::options_as_text() const {
  std::string text;
  for (const auto& [loss, head] : heads_)
    text += concat(identity_of(*loss), head.output, ' ', head.target, exactly({&head.weight, 1}), ';');
  return text;
}

}  // namespace trainer
