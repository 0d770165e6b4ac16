#include <trainer/ctc.hpp>

#include "internal/loss_support.hpp"

namespace trainer {

LossResult CtcLoss::evaluate(Pass& pass, const Sequences& output) {
  LossResult result = new_loss_result(pass, output, 1);
  const Sequences& target = pass.batch()["target"];
  require_target(pass, "CtcLoss", DType::int32, {target.steps(), output.batch()});
  require(output.features() >= 2,
          "CtcLoss needs scores for two classes or more: the blank, and one for each label");
  PassState& state = pass.state();
  state.expect_ids(target, 1, output.features(), "label");
  state.run(
      op::Ctc{loss_operands(pass, output, result), {rows_of(target), target.values.data<std::int32_t>()}});
  return result;
}

void define_ctc(Registry& registry) { define_loss<CtcLoss>(registry, "ctc"); }

}  // namespace trainer
